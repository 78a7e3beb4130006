"""Each way writes from a live process, and not from a shadow one, by the server's own account."""

import contextlib
import json
import sys
import uuid

import httpx
import pytest

from diffing import compare
from harness.processes import ROOT, free_port, wait_for
from harness.servers import ServerMissing
from shadow_core.config.policy import Policy
from shadow_core.replay import REPLAY_PATH, RUN_HEADER, Handshake
from shadowlane._doctor._results import Results
from shadowlane._doctor._safety import note_unguarded
from tests.dryrun.guards import ways
from tests.dryrun.guards.world import World
from tests.dryrun.runtime.support import Sink, replay

pytestmark = pytest.mark.slow
ways.load()


def on_each_route(table):
    return [*table, *(f"{name}?pgbouncer" for name in table if name.startswith("postgres."))]


@pytest.fixture(scope="module")
def world(module_processes):
    with contextlib.ExitStack() as stack:
        try:
            started = World(stack, module_processes)
        except ServerMissing as error:
            pytest.skip(str(error))
        yield started


class Agents:
    def __init__(self, world, hub):
        self.hub, ports = hub, world.ports
        allowed = (
            f"postgresql+psycopg://someone:secret@127.0.0.1:{ports['postgres']}/scratch",
            f"redis://127.0.0.1:{ports['redis']}/3",
            f"tcp://localhost:{ports['allowed_tcp']}",
            "s3://shop/scratch",
        )
        env = world.env | {"ALLOW": " ".join(allowed), "SHADOWLANE_HUB": hub.url}
        self.clients, started = {}, []
        for side in ("live", "shadow", "walled"):
            port, mode = free_port(), {"SHADOWLANE_MODE": "live" if side == "live" else "shadow"}
            wall = ("-m", "dryrun.wall", "--require-wall", "--", sys.executable)
            command = (*(wall if side == "walled" else ()), "-m", "tests.dryrun.guards.agent", port)
            started.append((world.processes.python(*command, env=env | mode), port))
            self.clients[side] = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=100)
        for process, port in started:
            process.wait_for_port(port)

    def live(self, name, run_id=None):
        headers = {RUN_HEADER: run_id} if run_id else {}
        outcome = self.clients["live"].post(f"/bare/{name}", headers=headers).json()
        assert "error" not in outcome, outcome["trace"]
        return outcome["value"]

    def shadow(self, name, side="shadow", place="bare", **options):
        again = replay(self.clients[side], f"/{place}/{name}", **options)
        return json.loads(again.response.body), again.run

    def succeeds(self, name, side="shadow", place="bare", **options):
        outcome, run = self.shadow(name, side, place, **options)
        assert "error" not in outcome, outcome["trace"]
        assert run.blocked == []
        return outcome["value"], run


@pytest.fixture(scope="module")
def agents(world):
    with Sink() as hub:
        yield Agents(world, hub)


@pytest.mark.parametrize("name", on_each_route(ways.WRITES))
def test_a_way_that_writes_live_does_not_in_shadow(world, agents, name):
    way = ways.WRITES[name.partition("?")[0]]
    state = world.state[way.server]
    before = state()
    agents.live(name)
    wait_for(lambda: state() != before, timeout=20, what="the live write")
    before = state()
    attempts = [("shadow", "bare"), ("walled", "bare")]
    for side, place in attempts + [("shadow", "in_read")] * way.stopped_in_reads:
        if way.effect:
            _, run = agents.succeeds(name, side, place)
            writes = [(call.tool, call.source) for call in run.calls if call.kind == "write"]
            assert writes == [(way.effect, "simulated")]
        else:
            outcome, run = agents.shadow(name, side, place)
            kinds = [blocked.kind for blocked in run.blocked]
            # The wall refuses a connection that no guard opened, before anything can be sent.
            refused = (side, way.kind) == ("walled", "socket")
            assert kinds == ["connection" if refused else way.kind], outcome.get("trace")
            assert refused or outcome["error"] == "SideEffectBlocked", outcome["trace"]
    assert state() == before


@pytest.mark.parametrize("name", on_each_route(ways.READS))
def test_the_matching_reads_work(world, agents, name):
    way = ways.READS[name.partition("?")[0]]
    assert agents.live(name) == way.returns
    before = world.state[way.server]()
    for side in ("shadow", "walled"):
        assert agents.succeeds(name, side)[0] == way.returns
    assert world.state[way.server]() == before


@pytest.mark.parametrize("name", [name for name, way in ways.WRITES.items() if way.effect])
def test_a_hand_off_is_recorded_live_and_answered_from_the_tape(agents, name):
    run_id = uuid.uuid4().hex
    handle = agents.live(name, run_id)
    [call] = agents.hub.run(run_id).calls
    assert (call.tool, call.kind, call.outcome) == (ways.WRITES[name].effect, "write", "ok")
    body = call.arguments.get("body") or call.arguments.get("value")
    given = {key: value for key, value in call.arguments.items() if key != "job_options"}
    assert body == {"order": 7} if body else given == {"order": 7, "amount": 5}
    again, run = agents.succeeds(name, tape=[call])
    assert [(each.tool, each.source) for each in run.calls] == [(call.tool, "tape")]
    assert again == handle


def test_waiting_for_a_job_that_was_never_sent_ends_at_once(agents):
    results, run = agents.succeeds("redis.waits_for_jobs")
    assert results == ["ok", ["ok", "ok"], "ok"]
    assert [call.arguments["order"] for call in run.calls] == [1, 2, 7, 3]
    assert run.calls[-1].arguments["job_options"]["then"][0]["task"] == "shop.refund"


@pytest.mark.parametrize(("name", "jobs"), [("redis.celery_options", 14), ("redis.rq_options", 9)])
def test_a_job_differs_by_its_time_queue_and_expiry_and_equals_itself(agents, name, jobs):
    first, second = (
        [json.dumps(call.arguments) for call in agents.succeeds(name)[1].calls] for _ in range(2)
    )
    assert first == second
    assert len(set(first)) == len(first) == jobs


def live_and_replayed(agents, name):
    """What each returned, and their runs."""
    run_id = uuid.uuid4().hex
    value, live = agents.live(name, run_id), agents.hub.run(run_id)
    again, run = agents.succeeds(name, tape=live.calls)
    assert {call.source for call in run.calls} == {"tape"}
    assert compare(live, run, None, Policy()).candidate_diff.findings == []
    return (value, again), (live, run)


def test_a_kafka_record_has_its_partition_and_headers_and_equals_itself(agents):
    _, runs = live_and_replayed(agents, "kafka.partitions_and_headers")
    options = [call.arguments["job_options"] for run in runs for call in run.calls]
    assert len({each["headers"].pop("request-id") for each in options}) == 12
    expected = {"partition": 0, "headers": {"authorization": "[secret]", "kind": "refund"}}
    assert options == [expected] * 12


def test_a_function_router_is_asked_once_and_its_choice_is_compared(agents):
    asked, runs = live_and_replayed(agents, "redis.celery_function_router")
    assert asked[0] == asked[1] and len(asked[0]) == 4
    for run in runs:
        assert [call.arguments.get("job_options") for call in run.calls] == [
            {"queue": "urgent", "priority": 9},
            None,
            {"queue": "routed"},
            {"queue": "chosen", "priority": 2, "headers": {"tenant": "acme"}},
        ]


def test_settings_hold_for_the_agent_and_never_reach_a_poolers_other_client(world, agents):
    for route in ("postgres", "pgbouncer"):
        assert agents.succeeds(f"postgres.session_settings?{route}")[0] == ["7bob"] * 3
    with world.postgres("pgbouncer") as production:  # on the pool's only server connection
        assert production.execute("SHOW search_path").fetchone() == ('"$user", public',)
        assert production.execute("INSERT INTO refunds (amount) VALUES (1)").rowcount == 1


def test_a_shadow_reads_the_rows_that_a_live_session_would(agents):
    live = agents.live("postgres.session_state")
    assert [seen[1] for seen in live[2:6:3]] == ["ann|", "bob|bob|gold"]
    assert agents.succeeds("postgres.session_state")[0] == live


@pytest.mark.parametrize(("client", "topic"), [("", "misspelt"), ("aiokafka_", "mistyped")])
def test_asking_about_a_topic_does_not_create_it(world, agents, client, topic):
    agents.succeeds(f"kafka.{client}asks_about_a_missing_topic")
    assert topic not in world.kafka.list_topics(timeout=20).topics
    agents.live(f"kafka.{client}asks_about_a_missing_topic")
    assert topic in world.kafka.list_topics(timeout=20).topics


def test_a_notification_inside_a_function_is_never_delivered(world, agents):
    state = world.state["postgres"]
    before = state()
    agents.succeeds("postgres.notify_inside_a_function")
    assert state() == before
    agents.live("postgres.notify_inside_a_function")
    wait_for(lambda: state()[1] == before[1] + 2, what="both notifications")


def test_threads_that_share_a_connection_cannot_write(world, agents):
    before = world.state["postgres"]()
    assert agents.shadow("postgres.threads_share_a_connection")[0] == {"value": 200}
    assert world.state["postgres"]() == before


def test_a_cancelled_query_leaves_its_connection_usable(agents):
    assert agents.succeeds("postgres.cancelled_then_used_again", "walled")[0] == [42, 42]


def test_a_cursor_may_outlive_its_transaction(agents):
    assert agents.succeeds("postgres.django_iterator")[0] == [42]


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("postgres.new_column", "/shop: alter table prices add column if not exists"),
        ("postgres.psycopg_insert", "/shop: insert into refunds ( amount ) values ("),
        ("rabbitmq.new_queue", ": queue_declare new"),
        ("redis.flush_all_from_the_private_database", ": FLUSHALL"),
    ],
)
def test_what_was_stopped_is_named(agents, name, ending):
    [blocked] = agents.shadow(name)[1].blocked
    assert blocked.target.endswith(ending)


def test_the_allowlist_opens_what_it_names_behind_the_wall_too(world, agents):
    agents.succeeds("postgres.private_database", "walled")
    with world.postgres(database="scratch") as scratch:
        assert scratch.execute("TABLE notes").fetchall() == [(1,)]
    _, run = agents.succeeds("redis.private_database", "walled")
    assert [call.arguments["order"] for call in run.calls] == [7]
    assert world.redis.info("keyspace")["db3"]["keys"] > 1
    agents.succeeds("s3.existing_bucket_and_private_prefix", "walled")
    assert world.s3.get_object(Bucket="shop", Key="scratch/note")["Body"].read() == b"5"
    assert agents.succeeds("sockets.allowed_by_name", "walled")[0] == "ok"


def test_a_known_question_passes_inside_a_declared_read(world, agents):
    before = world.state["sockets"]()
    agents.succeeds("sockets.websocket_question", place="in_read")
    assert world.state["sockets"]() == before + 1


def test_the_handshake_lists_connections_that_no_guard_understands(world, agents):
    agents.shadow("sockets.plain_socket")
    handshake = Handshake.from_json(agents.clients["shadow"].get(REPLAY_PATH).content)
    assert handshake.unguarded == [f"tcp://127.0.0.1:{world.ports['tcp']} (tests)"]
    note_unguarded("candidate", handshake, results := Results())
    assert [handshake.unguarded[0] in text for *_, text in results.lines] == [True]


def test_redis_agrees_on_which_commands_read(world):
    from dryrun.safety.guards._redis_commands import is_harmless

    flags = {name: set(info["flags"]) for name, info in world.redis.command().items()}
    passed = {name for name in flags if is_harmless(name, [b"key", b"store", b"set", b"ex"])}
    assert {name for name in passed if flags[name] & {"write", "may_replicate"}} <= {"pfcount"}
    assert {name for name in flags if "readonly" in flags[name]} <= passed


def test_the_role_that_the_docs_give_cannot_write(world):
    import psycopg

    script = (ROOT / "docs/safety.md").read_text().split("```sql\n")[1].split("```")[0]
    with world.postgres() as admin:
        admin.execute("CREATE ROLE agent")
        admin.execute(script)
    attempts = (
        "SELECT refund()",
        "SELECT dblink_exec('', '')",
        "SELECT lo_create(0)",
        ways.postgres.INSERT,
    )
    with world.postgres(user="agent_shadow") as shadow:
        shadow.execute("SET default_transaction_read_only = off")
        assert shadow.execute(ways.postgres.PRICE).fetchone() == (42,)
        for attempt in (*attempts, "CREATE TABLE t ()", "CREATE TEMP TABLE t ()"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                shadow.execute(attempt)
