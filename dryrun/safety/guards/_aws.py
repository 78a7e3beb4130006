"""botocore and aiobotocore. Most of AWS's reads are POSTs, so each operation is looked up."""

import contextlib
import re
from collections.abc import Generator, Mapping
from typing import Any

from dryrun.safety.guards._operations import is_aws_read
from dryrun.safety.guards._rules import afollow, follow, guard, is_async, is_private, patcher, stop
from dryrun.safety.policy import allowlist
from dryrun.safety.tripwire import permitted

# It yields an operation and its parameters, is sent the reply or None, and returns an answer.
Lookups = Generator[tuple[str, dict[str, Any]], Any, Any]

_PARTIQL = {"ExecuteStatement", "BatchExecuteStatement", "ExecuteTransaction"}
_SUBJECTS = ("TableName", "QueueUrl", "QueueName", "TopicArn", "FunctionName", "StreamName")


def is_read(service_model: Any, operation: str, parameters: Mapping[str, Any]) -> bool:
    if service_model.service_name == "dynamodb" and operation in _PARTIQL:
        many = parameters.get("Statements") or parameters.get("TransactStatements") or [parameters]
        return all(re.match(r"\s*select\s", each.get("Statement", ""), re.I) for each in many)
    if (service_model.service_name, operation) == ("timestream-query", "Query"):
        query = parameters.get("QueryString", "")  # UNLOAD writes to S3
        return re.match(r"[\s(]*(select|with|show|describe)\b", query, re.I) is not None
    if "HumanLoopConfig" in parameters:  # Textract and Rekognition then send people a task
        return False
    return is_aws_read(service_model, operation)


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
    if is_read(client.meta.service_model, operation, parameters) or _is_allowed(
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
    url = f"aws://{service}/{operation}"
    stop("aws", url, str(subject), may_be_a_read=True)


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
