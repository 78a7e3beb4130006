"""A tool that both reads and writes, and the tape under a mapping."""

import sqlite3
from types import SimpleNamespace

import pytest

import dryrun
from dryrun.runtime._process import process
from shadow_core.cases.format import TapeEntry
from shadow_core.cases.tape import call_of, entry_of
from shadow_core.config.policy import Policy
from shadow_core.replay import DeclaredTool, Handshake
from shadow_core.run import Call
from shadow_worker.tool_kinds import with_writes

SUM, FIXED = "SELECT sum(x) FROM t", "SELECT sum(x) FROM t WHERE NOT void"


def config(**tools):
    return Policy(tools=tools).tool_policies()


def sources(run):
    return [call.source for call in run.calls]


@pytest.fixture
def db(lane, tmp_path):
    def execute(sql):
        connection = sqlite3.connect(tmp_path / "shop.db", isolation_level=None)
        try:
            return str(connection.execute(sql).fetchall())
        finally:
            connection.close()

    execute("CREATE TABLE t AS SELECT 70 AS x, 0 AS void UNION SELECT 30, 1")
    return SimpleNamespace(
        execute=execute, tool=lambda **options: dryrun.write(name="db", **options)(execute)
    )


@pytest.mark.parametrize("by", ["config", "code"])
def test_a_corrected_query_runs_and_a_write_does_not(lane, db, by):
    tool = db.tool(read_if=(lambda sql: sql.startswith("SELECT")) if by == "code" else None)
    tools = config(db={"sql": "sql"} if by == "config" else "write")
    tape = lane.primary(lambda: tool(SUM))
    script = lambda: [tool(SUM), tool(FIXED), tool("DELETE FROM t")]  # noqa: E731
    run = lane.replay(script, tape, tools=tools)
    assert sources(run) == ["tape", "live", "simulated"]
    assert lane.returned[:2] == ["[(100,)]", "[(70,)]"]
    assert lane.returned[2] != "[(100,)]"
    assert [call.only_reads for call in run.calls] == [True, True, False]
    assert not run.tainted
    assert db.execute(SUM) == "[(100,)]"


def test_a_query_after_a_write_is_not_answered_from_before_it(lane, db):
    tool = db.tool()
    script = lambda: [tool(SUM), tool("DELETE FROM t WHERE void"), tool(SUM)]  # noqa: E731
    run = lane.replay(script, lane.primary(script), tools=config(db={"sql": "sql"}))
    assert sources(run) == ["tape"] * 3
    assert lane.returned[::2] == ["[(100,)]", "[(70,)]"]


def test_a_read_if_that_raises_makes_a_write_and_spares_the_user(lane, db):
    tool = db.tool(read_if=lambda sql: 1 / 0)
    lane.primary(lambda: tool(SUM))
    assert lane.returned == "[(100,)]"
    assert sources(lane.replay(lambda: tool(FIXED))) == ["simulated"]


def test_an_async_read_if_is_refused(db):
    async def reads(sql):
        return False

    with pytest.raises(TypeError, match="plain function"):
        db.tool(read_if=reads)


def test_any_word_for_a_write_outweighs_read_if(lane, db):
    tool, wipe = db.tool(read_if=lambda: True), "DELETE FROM t"
    assert process.tools["db"].read_if
    old = Handshake("shadow", "v1", "b", {"db": DeclaredTool("write")})
    taped = [Call("db", {"sql": wipe}, "write", result="[]")]
    runs = [
        lane.replay(lambda: tool(wipe), taped),
        lane.replay(lambda: tool(wipe), tools=config(db={"sql": "sql"})),
        lane.replay(lambda: tool(wipe), tools=with_writes({}, [old])),
    ]
    assert [sources(run) for run in runs] == [["tape"], ["simulated"], ["simulated"]]
    assert db.execute(SUM) == "[(100,)]"


def test_a_case_keeps_which_calls_were_reads():
    read = Call("db", {"sql": SUM}, "write", only_reads=True)
    assert call_of(TapeEntry(**entry_of(read))) == read


def tool_named(name, declare=dryrun.write):
    return declare(name=name)(lambda **arguments: "ran")


def test_the_tape_answers_a_merged_tool_once_and_only_for_the_same_values(lane):
    mapping = [{"tool": "refund", "when": {"action": "refund"}, "arguments": {"id": "order"}}]
    update = tool_named("update", dryrun.read)  # mislabelled, and it still must not run
    script = lambda: [update(action="refund", order=n) for n in (8, 7, 7)]  # noqa: E731
    tape = [Call("refund", {"id": 7}, "write", result="R-1")]
    run = lane.replay(script, tape, tools=config(update={"same_as": mapping}))
    assert sources(run) == ["simulated", "tape", "simulated"]
    assert lane.returned[1] == "R-1"


def test_the_tape_answers_a_split_read(lane):
    mapping = {"tool": "get", "adds": {"type": "order"}}
    get_order = tool_named("get_order", dryrun.read)
    tape = [Call("get", {"type": kind, "id": 7}, "read", result=kind) for kind in ("user", "order")]
    lane.replay(lambda: get_order(id=7), tape, tools=config(get_order={"same_as": mapping}))
    assert lane.returned == "order"


@pytest.mark.parametrize("change", ["merged", "split"])
def test_the_tape_goes_on_after_steps_that_were_merged_or_split(lane, change):
    steps = [{"tool": "refund", "arguments": {"id": "id"}}]
    steps += [{"tool": "email", "arguments": {"to": "notify"}}]
    status = tool_named("status", dryrun.read)
    settle, refund, email = map(tool_named, ("settle", "refund", "email"))
    one = lambda: [settle(id=7, notify="ann"), status(id=7)]  # noqa: E731
    two = lambda: [refund(id=7), email(to="ann"), status(id=7)]  # noqa: E731
    before, after = (two, one) if change == "merged" else (one, two)
    run = lane.replay(after, lane.primary(before), tools=config(settle={"same_as": steps}))
    assert set(sources(run)) == {"tape"}
