"""AWS operations and gRPC methods, from real clients to servers on loopback."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import botocore.config
import botocore.exceptions
import botocore.session
import grpc
import pytest
from google.api import annotations_pb2
from google.protobuf import descriptor_pb2, descriptor_pool

import dryrun
from dryrun.safety.guards._operations import listed
from dryrun.safety.tripwire._rules import stopped_in_reads

pytestmark = pytest.mark.slow
SELECT, DELETE = {"Statement": " select * from t"}, {"Statement": "DELETE FROM t"}
AWS = [
    ("dynamodb", "get_item", {}, True),
    ("dynamodb", "execute_statement", SELECT, True),
    ("dynamodb", "batch_execute_statement", {"Statements": [SELECT, DELETE]}, False),
    ("secretsmanager", "get_secret_value", {}, True),
    ("cognito-idp", "admin_get_user", {}, True),
    ("route53", "list_hosted_zones", {}, True),  # a GET
    ("accessanalyzer", "validate_policy", {}, True),  # `readonly`
    ("cognito-idp", "get_tokens_from_refresh_token", {}, False),
    ("cognito-identity", "get_open_id_token_for_developer_identity", {}, False),
    ("redshift", "get_cluster_credentials", {}, False),
    ("redshift-serverless", "get_credentials", {}, False),
    ("ivs", "start_viewer_session_revocation", {}, False),  # `readonly`, wrongly
    ("sso-oidc", "create_token", {}, False),  # it may use up a refresh token
    ("neptunedata", "execute_open_cypher_explain_query", {}, False),  # it may run the query
    ("textract", "analyze_document", {}, True),
    ("textract", "analyze_document", {"HumanLoopConfig": {}}, False),
    ("rekognition", "detect_moderation_labels", {"HumanLoopConfig": {}}, False),
    ("timestream-query", "query", {"QueryString": "SELECT 1"}, True),
    ("timestream-query", "query", {"QueryString": "UNLOAD (SELECT 1) TO 's3://a'"}, False),
    ("sqs", "receive_message", {}, False),
    ("stepfunctions", "get_activity_task", {}, False),
]
GRPC = {
    "/google.cloud.secretmanager.v1.SecretManagerService/AccessSecretVersion": True,
    "/google.cloud.aiplatform.v1beta1.PredictionService/GenerateContent": True,
    "/milvus.proto.milvus.MilvusService/Connect": True,
    "/qdrant.Collections/CollectionExists": True,
    "/shop.Stock/Remaining": True,
    "/shop.Stock/Shelves": True,
    "/shop.Stock/GetReservation": False,
    "/shop.Orders/GetNextTicket": False,
    "/google.bigtable.v2.Bigtable/ReadModifyWriteRow": False,
    "/google.pubsub.v1.Subscriber/Pull": False,
}


@pytest.fixture(autouse=True)
def shadow(lane, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    lane.become("shadow")
    dryrun.instrument()
    yield
    stopped_in_reads.clear()


def test_an_aws_operation_passes_only_if_it_is_marked_or_listed_as_a_read():
    reached = []

    class Endpoint(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers["content-length"] or 0))
            reached.append(self.path)
            self.send_error(400)

        do_POST = do_GET

    server = HTTPServer(("127.0.0.1", 0), Endpoint)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    session, config = botocore.session.Session(), botocore.config.Config(parameter_validation=False)
    session.set_credentials("a", "b")
    for service, operation, parameters, is_read in AWS:
        url = f"http://127.0.0.1:{server.server_port}"
        client = session.create_client(service, "us-east-1", endpoint_url=url, config=config)
        reached.clear()
        with pytest.raises((botocore.exceptions.ClientError, dryrun.SideEffectBlocked)) as raised:
            getattr(client, operation)(**parameters)
        assert len(reached) == is_read, operation
        assert is_read or f"allow=['aws://{service}/" in str(raised.value)
    server.shutdown()
    server.server_close()


def test_every_listed_aws_operation_exists():
    session = botocore.session.Session()
    for table in ("aws_reads", "aws_writes"):
        for service, names in listed(table).items():
            assert names <= {*session.get_service_model(service).operation_names}


def declare_stock_service():
    file = descriptor_pb2.FileDescriptorProto(name="stock.proto", package="shop")
    file.message_type.add(name="Item")
    service = file.service.add(name="Stock")
    remaining, shelves, reservation = (
        service.method.add(name=name, input_type=".shop.Item", output_type=".shop.Item").options
        for name in ("Remaining", "Shelves", "GetReservation")
    )
    remaining.idempotency_level = remaining.NO_SIDE_EFFECTS
    shelves.Extensions[annotations_pb2.http].get = "/shelves"
    reservation.idempotency_level = reservation.IDEMPOTENT
    reservation.Extensions[annotations_pb2.http].post = "/reservations"
    descriptor_pool.Default().AddSerializedFile(file.SerializeToString())


def test_a_grpc_method_passes_only_if_it_is_declared_listed_or_allowed():
    reached = []

    class Anything(grpc.GenericRpcHandler):
        def service(self, details):
            reached.append(details.method)
            return grpc.unary_unary_rpc_method_handler(lambda request, context: b"")

    declare_stock_service()
    server = grpc.server(ThreadPoolExecutor(1), [Anything()])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()

    def call(method):
        with grpc.insecure_channel(address) as channel:
            channel.unary_unary(method)(b"", timeout=20)

    def passed(attempt):
        reached.clear()
        for method in GRPC:
            with contextlib.suppress(dryrun.SideEffectBlocked):
                attempt(method)
        return reached

    reads = [method for method, is_read in GRPC.items() if is_read]
    assert passed(call) == reads
    assert passed(dryrun.read(call)) == reads
    lines = [stopped.allow for stopped in stopped_in_reads.values()]  # which `doctor` prints
    assert lines == [f"grpc://{address}{method}" for method in GRPC if method not in reads]
    dryrun.instrument(allow=lines[:1])
    assert passed(call) == [*reads, "/shop.Stock/GetReservation"]
    server.stop(None)
