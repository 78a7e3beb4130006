import contextlib
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from aiosmtpd.controller import Controller

from dryrun.safety.policy import Allowlist, allowlist
from harness.processes import free_port
from shadow_core import ConfigError
from tests.dryrun.runtime.support import Sink, replay, steps

STOPPED = {
    "http": "httpx httpx_async httpx2 httpx2_async requests aiohttp urllib http_client thread "
    "beside_allowed named_like_a_search mutation redirected",
    "smtp": "smtp smtp_open",
    "subprocess": "run system after_allowed uvloop_exec uvloop_shell",
    "file": "write append unlink rename mkdir rmtree link",
}
PROBE = {"user-agent": "kube-probe/1.33"}  # no other request runs outside a replay
LET_THROUGH = "get allowed_path allowed_program existing_folder select log platform lazy_import"


@contextlib.contextmanager
def careless_agent(processes, mode):
    folder, mails = processes.folder / mode, []
    folder.mkdir()
    (folder / "kept").write_text("kept")
    (folder / "late.py").touch()
    with contextlib.closing(sqlite3.connect(folder / "orders.db")) as database:
        database.executescript("CREATE TABLE orders (id); INSERT INTO orders VALUES (1)")

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            mails.append(envelope)
            return "250 OK"

    smtp = Controller(Mailbox(), "127.0.0.1", free_port(), server_hostname="mail", ready_timeout=60)
    smtp.start()
    port = free_port()
    with Sink() as sink, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=100) as client:
        env = {"SINK": sink.url, "FOLDER": str(folder), "SMTP_PORT": str(smtp.port)}
        env |= {"SHADOWLANE_MODE": mode, "TMPDIR": str(processes.folder)}
        processes.asgi("tests.dryrun.runtime.careless:app", port, env).wait_for_port(port)

        def changes():
            sent = [path for method, path, *_ in sink.requests if method != "GET"]
            return sent, len(mails), (folder / "new").exists(), (folder / "kept").read_text()

        yield SimpleNamespace(client=client, changes=changes, sink=sink)
    smtp.stop()


@pytest.fixture(scope="module")
def agent(module_processes):
    with careless_agent(module_processes, "shadow") as started:
        yield started


@pytest.mark.parametrize(
    ("kind", "attempt"), [(kind, name) for kind, names in STOPPED.items() for name in names.split()]
)
@pytest.mark.parametrize("place", ["", "/in_read"])
def test_a_side_effect_is_stopped_and_recorded_though_swallowed(agent, kind, attempt, place):
    before = agent.changes()
    again = replay(agent.client, f"{place}/{attempt}")
    assert again.response.body == b"PermissionError"
    assert [blocked.kind for blocked in again.run.blocked] == [kind]
    assert agent.changes() == before


def test_a_blocked_url_is_recorded_without_its_query(agent):
    assert replay(agent.client, "/httpx").run.blocked[0].target == f"POST {agent.sink.url}/orders"


def test_a_change_to_sqlite_rows_is_stopped(agent):
    assert [blocked.kind for blocked in replay(agent.client, "/sqlite").run.blocked] == ["sqlite"]
    assert replay(agent.client, "/select").response.body == b"[(1,)]"


def test_sqlite_is_guarded_from_work_that_outlives_its_run(agent):
    replay(agent.client, "/leave_behind")
    assert "not authorized" in agent.client.get("/sqlite_later", headers=PROBE).text


def test_the_tripwire_holds_outside_a_run(agent):
    assert agent.client.get("/requests", headers=PROBE).text == "PermissionError"


@pytest.mark.parametrize("attempt", LET_THROUGH.split())
def test_what_is_harmless_or_allowed_goes_through(agent, attempt):
    again = replay(agent.client, f"/{attempt}")
    assert (again.response.status, again.run.blocked) == (200, []), again.response.body


def test_a_post_goes_through_to_an_allowed_url(agent):
    assert replay(agent.client, "/allowed_url").run.blocked == []
    assert agent.changes()[0][-1] == "/allowed/traces"


@pytest.mark.parametrize("client", ["httpx", "httpx2", "requests", "urllib3", "urllib", "aiohttp"])
def test_a_graphql_query_goes_through(agent, client):
    before = agent.changes()[0]
    assert replay(agent.client, f"/in_read/query_{client}").run.blocked == []
    assert agent.changes()[0] == [*before, "/graphql"]


def test_a_program_that_can_only_read_runs_inside_a_read(agent):
    assert replay(agent.client, "/in_read/grep").response.status == 200


@pytest.mark.parametrize("attempt", ["httpx", "run", "write", "sqlite"])
def test_what_is_stopped_in_a_read_comes_with_an_entry_that_allows_it(
    agent, attempt, module_processes, monkeypatch
):
    monkeypatch.chdir(module_processes.folder)  # the agent's
    [blocked] = replay(agent.client, f"/in_read/{attempt}").run.blocked
    (allowed := Allowlist()).add(blocked.allow)
    assert blocked.read == "look_up"
    assert {
        "httpx": allowed.has_url(f"{agent.sink.url}/orders?key=other", "POST"),
        "run": allowed.has_program("touch"),
        "write": allowed.has_file(blocked.target),
        "sqlite": allowed.has_file(blocked.target.rpartition(":")[0]),
    }[attempt]


def test_a_declared_write_inside_a_read_is_still_stopped(agent):
    before = agent.changes()
    run = replay(agent.client, "/write_in_read").run
    assert steps(run) == [("outer", "live"), ("notify", "simulated")]
    assert agent.changes() == before


def test_each_run_has_a_temporary_folder_that_ends_with_it(agent):
    first, second = (replay(agent.client, "/temporary") for _ in range(2))
    assert (first.response.status, first.run.blocked) == (200, [])
    assert first.response.body != second.response.body
    assert not Path(first.response.body.decode()).parent.exists()


def test_a_live_process_stops_nothing(processes):
    with careless_agent(processes, "live") as live:
        for attempt in ("requests", "smtp_open", "run", "link", "sqlite"):
            assert live.client.post(f"/{attempt}").status_code == 200
        assert live.changes() == (["/orders"], 1, True, "changed")


@pytest.mark.parametrize("entry", ["", "exec:", "ftp://host", "http://", "host:port"])
def test_a_bad_allowlist_entry_names_the_forms(entry):
    with pytest.raises(ConfigError, match="an entry is a host"):
        allowlist.add(entry)
