import gzip
import json
import socket

import pytest

from tests.end_to_end.chaos.rig import SCALE

pytestmark = pytest.mark.slow


def open_request(rig, body, length=None):
    connection = socket.create_connection(("127.0.0.1", rig.ports["gateway"]))
    head = f"POST / HTTP/1.1\r\nhost: x\r\ncontent-length: {length or len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    rig.others += 1
    return connection


def post(rig, **options):
    rig.others += 1
    return rig.client.post("/", **options).raise_for_status()


def test_clients_that_stop_reading_or_disconnect(rig):
    with rig.load():
        stalled = [open_request(rig, b'{"megabytes": 500}') for _ in range(3)]
        halfway = [open_request(rig, b'{"orde', length=100) for _ in range(3)]
        rig.hold(2)
        for connection in stalled + halfway:
            connection.close()
    skipped = rig.verify("clients stall and disconnect")["skipped"]
    assert sum(skipped.values()) == 6
    assert skipped.keys() <= {"client_left", "body_too_large"}


def test_a_client_that_uploads_a_gigabyte(rig):
    with rig.load():
        post(rig, content=(bytes(2**20) for _ in range(1024)))
    assert rig.verify("1 GB upload")["skipped"] == {"body_too_large": 1}


def test_a_body_that_expands_past_the_cap_and_json_nested_10_000_deep(make_rig):
    rig = make_rig(mirror={"conversation": "json:id"})
    headers = {"content-type": "application/json"}
    with rig.load():
        bomb = gzip.compress(bytes(500 * 2**20), 1)
        post(rig, content=bomb, headers=headers | {"content-encoding": "gzip"})
        post(rig, content=b"[" * 10_000 + b"]" * 10_000, headers=headers)
        post(rig, json={"depth": 10_000})
    ledger = rig.verify("gzip bomb, deep JSON")
    assert ledger["skipped"].keys() <= {"too_large_to_diff", "body_too_large"}
    assert json.dumps(rig.comparisons())


def test_10_000_distinct_tool_names(make_rig):
    rig = make_rig(worker={"deadline": 30})
    with rig.load():
        for request in range(round(200 * SCALE)):
            post(rig, json={"tools": [f"tool_{request}_{n}" for n in range(50)]})
    assert rig.verify("10,000 tool names")["skipped"] == {}
    assert len(rig.hub.get("/metrics").text.splitlines()) < 1500
    assert len(rig.get("/v1/findings")["findings"]) <= 1000
    assert rig.verdict()["verdict"] == "fail"
