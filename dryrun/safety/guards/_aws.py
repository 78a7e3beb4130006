"""botocore and aiobotocore. Most of AWS's reads are POSTs, so the operation's name decides."""

import contextlib
import re
from collections.abc import Generator, Mapping
from typing import Any

from dryrun.safety.guards._rules import afollow, follow, guard, is_async, is_private, patcher, stop
from dryrun.safety.policy import allowlist
from dryrun.safety.tripwire import permitted

# It yields an operation and its parameters, is sent the reply or None, and returns an answer.
Lookups = Generator[tuple[str, dict[str, Any]], Any, Any]

_READ = re.compile(
    r"(Batch|Transact|Admin)?"
    r"(Get|List|Describe|Head|Query|Scan|Select|Search|Lookup|Filter|Count|Estimate)(?![a-z])"
)
_OTHER_READS = {
    "bedrock-runtime": r"Converse(Stream)?|InvokeModel(WithResponseStream)?|ApplyGuardrail",
    "bedrock-agent-runtime": r"Retrieve|Rerank",
    "bedrock-agentcore": r"RetrieveMemoryRecords",
    "comprehend": r"(Batch)?Detect\w+|ClassifyDocument|ContainsPiiEntities",
    "kendra": r"Retrieve",
    "kms": r"Decrypt|Encrypt|Verify|GenerateDataKey\w*|GenerateRandom",
    "logs": r"StartQuery",
    "polly": r"SynthesizeSpeech",
    "rekognition": r"Detect\w+",
    "s3": r"CreateSession",
    "sagemaker-runtime": r"InvokeEndpoint(WithResponseStream)?",
    "sso-oidc": r"CreateToken",
    "sts": r"AssumeRole\w*",
    "textract": r"Analyze\w+|DetectDocumentText",
    "translate": r"Translate(Text|Document)",
}
# Each takes a task, makes an identity or sends a code.
_WRITES_NAMED_LIKE_READS = {"GetActivityTask", "GetId", "GetUserAttributeVerificationCode"}
_PARTIQL = {"ExecuteStatement", "BatchExecuteStatement", "ExecuteTransaction"}
_SUBJECTS = ("TableName", "QueueUrl", "QueueName", "TopicArn", "FunctionName", "StreamName")


def is_read(service: str, operation: str, parameters: Mapping[str, Any]) -> bool:
    if service == "dynamodb" and operation in _PARTIQL:
        many = parameters.get("Statements") or parameters.get("TransactStatements") or [parameters]
        return all(re.match(r"\s*select\s", each.get("Statement", ""), re.I) for each in many)
    if re.fullmatch(_OTHER_READS.get(service, ""), operation):
        return True
    return bool(_READ.match(operation)) and operation not in _WRITES_NAMED_LIKE_READS


def _is_allowed(client: Any, service: str, operation: str, parameters: Mapping[str, Any]) -> bool:
    if is_private(f"aws://{service}/{operation}") or allowlist.has_url(client.meta.endpoint_url):
        return True
    if service != "s3" or "Bucket" not in parameters:
        return False
    objects = parameters.get("Delete", {}).get("Objects") or [parameters]
    return all(is_private(f"s3://{parameters['Bucket']}/{o.get('Key', '')}") for o in objects)


def _decide(client: Any, operation: str, parameters: Mapping[str, Any]) -> Lookups:
    """None if the call may be sent, or the answer to a set-up call that has nothing to do."""
    service = client.meta.service_model.service_name
    if is_read(service, operation, parameters) or _is_allowed(
        client, service, operation, parameters
    ):
        return None
    if (service, operation) == ("s3", "CreateBucket"):
        if found := (yield "HeadBucket", {"Bucket": parameters.get("Bucket")}):
            return {
                "Location": f"/{parameters['Bucket']}",
                "ResponseMetadata": found["ResponseMetadata"],
            }
    elif (service, operation) == ("sqs", "CreateQueue"):
        if found := (yield "GetQueueUrl", {"QueueName": parameters.get("QueueName")}):
            return found
    elif (service, operation) == ("dynamodb", "CreateTable") and (
        yield "DescribeTable", {"TableName": parameters.get("TableName")}
    ):
        error = {"Code": "ResourceInUseException", "Message": "Table already exists"}
        raise client.exceptions.ResourceInUseException({"Error": error}, operation)
    if service == "s3" and "Bucket" in parameters:
        stop("aws", f"s3://{parameters['Bucket']}/{parameters.get('Key', '')}", operation)
    subject = next((parameters[name] for name in _SUBJECTS if name in parameters), operation)
    stop("aws", f"aws://{service}/{operation}", str(subject))


def _call(original: Any, client: Any, operation_name: str, api_params: Any) -> Any:
    def look_up(lookup: tuple[str, dict[str, Any]]) -> Any:
        with contextlib.suppress(client.exceptions.ClientError):
            return original(client, *lookup)

    with permitted():
        answer = follow(_decide(client, operation_name, api_params), look_up)
        return answer or original(client, operation_name, api_params)


async def _acall(original: Any, client: Any, operation_name: str, api_params: Any) -> Any:
    async def look_up(lookup: tuple[str, dict[str, Any]]) -> Any:
        with contextlib.suppress(client.exceptions.ClientError):
            return await original(client, *lookup)

    with permitted():
        answer = await afollow(_decide(client, operation_name, api_params), look_up)
        return answer or await original(client, operation_name, api_params)


def install(module: Any) -> None:
    owner = getattr(module, "AioBaseClient", None) or module.BaseClient
    guard(owner, "_make_api_call", _acall if is_async(owner._make_api_call) else _call)


def install_credentials(module: Any) -> None:
    """Finding credentials may take a PUT for a token, or a program that a profile names."""

    def plain(original: Any, resolver: Any) -> Any:
        with permitted():
            return original(resolver)

    async def awaited(original: Any, resolver: Any) -> Any:
        with permitted():
            return await original(resolver)

    owner = getattr(module, "AioCredentialResolver", None) or module.CredentialResolver
    patcher.patch(owner, "load_credentials", awaited if is_async(owner.load_credentials) else plain)
