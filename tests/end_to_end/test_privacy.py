"""Secrets and erased conversations, looked for in all of Redis and `data_dir`."""

import contextlib
import re

import httpx
import pytest
import redis

from harness.processes import wait_for
from harness.service import Service
from shadow_core.errors import RecordError
from shadow_store.archive import open_archive
from shadow_store.archive_queue import queued_capture
from shadow_store.compression import expanded
from shadow_store.embedded import socket_path
from shadowlane.config import load_config

pytestmark = pytest.mark.slow

READERS = {
    b"string": ("GET",),
    b"hash": ("HGETALL",),
    b"list": ("LRANGE", 0, -1),
    b"set": ("SMEMBERS",),
    b"zset": ("ZRANGE", 0, -1),
    b"stream": ("XRANGE", "-", "+"),
}


def texts(value):
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple | set):
        for item in value:
            yield from texts(item)
    elif isinstance(value, bytes):
        yield value
        with contextlib.suppress(RecordError):
            yield expanded(value)
        if re.match(rb"\d+ \d+ \[", value):
            yield queued_capture(value).packed


class Scanned(Service):
    def places_with(self, marker):
        config, found = load_config(self.config_path), set()
        with contextlib.suppress(redis.ConnectionError):
            client = redis.Redis(unix_socket_path=str(socket_path(config)), retry=None)
            for key in client.scan_iter():
                if reader := READERS.get(client.type(key)):
                    value = client.execute_command(reader[0], key, *reader[1:])
                    if any(marker in text for text in texts([key, value])):
                        found.add(key.decode().partition("}:")[2].split(":")[0])
            client.close()
        for folder in ("data", "cases"):
            for path in (self.processes.folder / folder).rglob("*"):
                with contextlib.suppress(OSError):
                    found |= {folder} if marker in path.read_bytes() else set()
        archived = (each.packed for each in open_archive(config).read())
        return found | ({"captures"} if any(marker in each for each in archived) else set())

    def archived(self):
        return len({each.id for each in open_archive(load_config(self.config_path)).read()})

    def erase(self, key):
        return self.cli("archive", "erase", key, "-c", self.config_path)

    def chat(self, key, text):
        self.client.post("/chat", json={"thread_id": key, "text": text}).raise_for_status()


@pytest.fixture(scope="module")
def service(module_processes):
    service = Scanned(
        module_processes,
        redis_url="",
        control=False,
        data_dir=str(module_processes.folder / "data"),
        archive={"keep": "1d", "flush_every": 0.2},
        mirror={"conversation": ["json:thread_id", "query:thread_id"], "keep_fields": ["apiKey"]},
        worker={"conversation_idle": 600},
        drills={"share": 1, "faults": ["note:timeout@1"]},
    )
    del service.config["redis_url"]
    service.config["judge"] = {"url": service.url("primary"), "model": "unasked", "sample": 1}
    service.config_path = service.write_config()
    service.agents("tests.end_to_end.login_agent:app", primary={"SHADOWLANE_MIRROR": "1"})
    up = service.role("up")
    for name in ("hub", "gateway", "primary", "candidate"):
        up.wait_for_port(service.ports[name])
    return service


def test_a_logins_secrets_are_kept_nowhere_and_an_equal_candidate_matches(service):
    sent = {"password": 'made-up-"hunter2', "otp": "493817", "page_token": "made-page-4711"}
    sent |= {"api_key": "made-kept-4711"}
    for way in ("gateway", "primary"):
        answer = httpx.post(
            f"{service.url(way)}/login",
            json=sent | {"thread_id": f"via-{way}"},
            headers={"Authorization": "Bearer made-up-header-4711"},
        )
        assert answer.json()["access_token"] == "made-up-session-16"
    assert service.settle(2)["compared"] == 2
    wait_for(lambda: service.archived() == 2)
    for stored in service.comparisons():
        assert stored["comparison"]["candidate_diff"].get("findings", []) == []
    assert service.places_with(b"made-up-") == service.places_with(b'"493817"') == set()
    assert service.agent_processes["primary"].output.count("hunter2") == 2
    told = service.agent_processes["candidate"].output
    assert "hunter2" not in told
    assert all(kept in told for kept in ("made-page-4711", "made-kept-4711", "via-gateway"))


def test_secrets_of_the_tape_of_urls_and_of_a_bare_form_are_kept_nowhere_either(service):
    seen = service.ledger()["seen"]
    form = "password=made-up-word&dsn=postgres%3A%2F%2Fann%3Amade-up-4711%40db"
    for way in ("gateway", "primary"):
        url = f"{service.url(way)}/callback?code=made-up-code-1&state=s&thread_id=back-{way}"
        httpx.post(url, content=form).raise_for_status()
    assert service.settle(seen + 2)["compared"] == seen + 2
    wait_for(lambda: service.archived() == seen + 2)
    for stored in service.comparisons()[-2:]:
        assert stored["comparison"]["candidate_diff"].get("findings", []) == []
        assert [call["source"] for call in stored["comparison"]["candidate"]["calls"]] == [
            "tape"
        ] * 2
    assert service.places_with(b"made-up-") == set()


def test_erasing_leaves_nothing_of_one_conversation_and_all_of_the_others(service):
    seen = service.ledger()["seen"]
    service.chat("ann", "zebrafish")
    service.settle(seen + 1)
    service.chat("bob", "porcupine")
    service.settle(seen + 2)
    for each in service.comparisons()[-2:]:
        assert service.cli("cases", "export", each["id"]).returncode == 0
    assert service.get("/v1/comparisons", q="zebrafish")["comparisons"]
    service.agent_processes["candidate"].kill()
    service.chat("ann", "zebrafish again")
    wait_for(lambda: service.archived() == seen + 3)
    everywhere = {"comparisons", "effects", "review", "judge", "answers", "backlog"}
    everywhere |= {"runs", "data", "cases", "captures"}
    assert service.places_with(b"zebrafish") >= everywhere
    others = service.places_with(b"porcupine")

    done = service.erase("ann")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Erased 2 captures")
    assert "frozen windows" in done.stdout
    assert service.places_with(b"zebrafish") == set()
    assert service.places_with(b"porcupine") >= others
    assert service.get("/v1/comparisons", q="zebrafish")["comparisons"] == []
    assert service.settle(seen + 3)["skipped"] == {"erased": 1}
    assert service.verdict()["verdict"] == "wait"
    assert service.get("/v1/findings")["findings"][0]["examples"] == [
        service.comparisons()[-1]["id"]
    ]


def test_erasing_needs_no_running_service(service):
    service.roles["up"].stop()
    assert "data" in service.places_with(b"porcupine")
    done = service.erase("bob")
    assert done.returncode == 0, done.stderr
    assert service.places_with(b"porcupine") == set()
    assert service.erase("bob").returncode == 1
