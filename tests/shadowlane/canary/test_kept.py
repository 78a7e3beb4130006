"""The canary's writes: all of them, once, redacted, and with a word on any that are missing."""

import csv
import io
import time

import httpx
import pytest

from shadow_core.replay import RunBatch
from shadow_core.run import Call, Raised, Run
from shadow_store.canary_effects import CanaryEffects
from shadow_store.erasing import Erasure
from shadowlane import erasing
from shadowlane.canary.records import Assignment, Rollout
from shadowlane.canary.report import show_canary
from shadowlane.canary.store import Canary
from shadowlane.config import Config
from shadowlane.hub.app import create_app

ROLLOUT = "0123abcd"


class Hub:
    def __init__(self, client, store):
        self.client, self.store = client, store

    async def send(self, conversation, *calls, side="canary", times=1, **fields):
        id = Assignment(ROLLOUT, 0, side, f"{conversation:024x}").new_run_id()
        batch = RunBatch([Run(id, "1.10", calls=[*calls], **fields)]).to_json()
        for _ in range(times):
            (await self.client.post("/v1/runs", content=batch)).raise_for_status()

    async def get(self, path="/v1/effects", **query):
        return (await self.client.get(path, params=query)).raise_for_status()

    async def kept(self, **query):
        found = (await self.get(side="canary", **query)).json()
        return [each["arguments"] for each in reversed(found["effects"])], found["gaps"]

    async def roll_back(self, reason=""):
        canary = Canary(self.store.link)
        rollout = await canary.rollout()
        await canary.move(rollout, *rollout.after("rollback", time.time(), "", reason, []))


def refund(arguments, **fields):
    return Call("refund", arguments, **{"kind": "write"} | fields)


@pytest.fixture
async def hub(redis_url, agent_name, tmp_path):
    config = Config(
        name=agent_name,
        redis_url=redis_url,
        data_dir=str(tmp_path / "data"),
        primary={"url": "http://127.0.0.1:1"},
        candidate={"url": "http://127.0.0.1:1"},
        canary={"url": "http://127.0.0.1:1"},
        tools={"query": {"sql": "text"}},
        retention={"max_effects": 6, "max_effect_text": 100},
    )
    app = create_app(config)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    async with app.router.lifespan_context(app), client:
        rollout = Rollout(ROLLOUT, "1.10", "build", "v1", config.canary.plan(), ["refund"])
        await Canary(app.state.store.link).move(None, *rollout.after("start", 0, "", "", []))
        yield Hub(client, app.state.store)


async def test_every_write_is_kept_once_and_redacted_also_after_the_rollback(hub):
    await hub.send(1, refund({"to": "ann@example.com", "password": "hunter22"}), times=2)
    await hub.send(2, refund("the primary's"), side="primary")
    await hub.roll_back()
    await hub.send(
        3,
        Call("look_up", "a read", "read"),
        Call("query", {"text": "SELECT 1"}),
        Call("query", {"text": "DELETE FROM orders"}),
        Call("undeclared", "undeclared"),
        refund("mislabelled", kind="read"),
        refund("timed out", outcome="raised", raised=Raised("builtins:TimeoutError")),
    )
    (first, *rest), gaps = await hub.kept()
    assert rest == [{"text": "DELETE FROM orders"}, "undeclared", "mislabelled", "timed out"]
    assert (set(first), gaps) == ({"to", "password"}, [])
    assert not any(secret in str(first) for secret in ("ann@", "hunter22"))
    assert await hub.kept(rollout="another") == ([], [])
    assert (await hub.get()).json()["effects"] == []


async def test_each_kind_of_loss_is_told(hub):
    for number in range(8):
        await hub.send(number, refund(number))
    await hub.send(8, refund("x" * 200), limits_hit=["max_calls"])
    await CanaryEffects(hub.store.link).count(ROLLOUT, {"sent": 13, "unrecorded": 5})
    for number in (3, 6):
        await erasing.erase(hub.store.config, erasure := Erasure(f"{number:024x}"))
        assert (erasure.erased["canary write"], erasure.erased["example"]) == (1, 1)
    kept, gaps = await hub.kept()
    assert kept[:-1] == [4, 5, 7]
    assert [(gap.split()[2], gap.split()[-1]) for gap in gaps] == [
        ("oldest", "3"),
        ("writes", "2"),
        ("writes", "1"),
        ("requests", "4"),
        ("runs", "1"),
        ("excluded", "5"),
    ]
    exported = await hub.get(side="canary", format="csv")
    assert "-incomplete.csv" in exported.headers["content-disposition"]


async def test_writes_end_with_retention(hub, monkeypatch):
    await hub.send(1, refund(1))
    later = time.time() + hub.store.config.retention.max_age + 60
    monkeypatch.setattr(time, "time", lambda: later)
    await hub.store.retention.enforce()
    assert await hub.kept() == (
        [],
        [f"rollout {ROLLOUT}, oldest writes that are no longer kept: 1"],
    )


async def test_a_spreadsheet_reads_the_export_as_utf8_and_as_text(hub):
    await hub.send(1, Call("=cmd", {"for": "Zoë"}, impact="007"))
    body = (await hub.get(side="canary", format="csv")).content
    assert body.startswith(b"\xef\xbb\xbf")
    [row] = csv.DictReader(io.StringIO(body.decode("utf-8-sig")))
    shown = [row[name] for name in ("tool", "version", "impact", "arguments", "stage")]
    assert shown == ["'=cmd", "'1.10", "'007", '{"for": "Zoë"}', "1%"]


async def test_the_terminal_names_only_ids_that_open(hub, capsys):
    await hub.send(1, refund(1))
    await hub.roll_back(f"harm, as in conversations {1:024x}, {2:024x}")
    show_canary((await hub.get("/v1/canary")).json())
    printed = capsys.readouterr().out
    id = printed.partition("shadowlane show ")[2].split()[0]
    assert f"as in conversations {id}, (not kept)" in printed
    assert (await hub.get(f"/v1/examples/{id}")).json()["conversation"] == f"{1:024x}"
    assert f"/v1/effects?side=canary&rollout={ROLLOUT}&format=csv" in printed
