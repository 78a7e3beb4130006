import contextlib
import datetime
import functools
import inspect
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator

import pytest

import dryrun
from dryrun.runtime._errors import RunStopped
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from dryrun.tools._decorators import declared
from harness.processes import clean_environment
from shadow_core import ConfigError
from tests.dryrun.runtime.support import caught, steps


def plain(order: str, *, limit: int = 3) -> str:
    """Looks an order up."""


async def coroutine(order: str) -> str: ...


def generator(order: str) -> Iterator[str]:
    yield order


async def async_generator(order: str) -> AsyncIterator[str]:
    yield order


@pytest.mark.parametrize("function", [plain, coroutine, generator, async_generator])
def test_a_wrapped_function_looks_the_same_to_a_framework(lane, function):
    wrapped = dryrun.write(function)
    for look in (
        *(inspect.signature, inspect.getdoc, inspect.iscoroutinefunction),
        *(inspect.isgeneratorfunction, inspect.isasyncgenfunction),
    ):
        assert look(wrapped) == look(function)
    assert declared(functools.partial(wrapped, "A")).kind == "write"
    assert declared(function) is None


def test_methods_of_every_sort_are_recorded_without_their_owner(lane):
    class Shop:
        @dryrun.read
        def method(self, n): ...

        @dryrun.read
        @classmethod
        def of_class(cls, n): ...

        @dryrun.read
        @staticmethod
        def static(n): ...

    run = lane.primary(lambda: (Shop().method(1), Shop.of_class(1), Shop.static(1)))
    assert [call.arguments for call in run.calls] == [{"n": 1}] * 3


def test_contexts_clients_and_omitted_parameters_leave_no_secret(lane):
    class Client:
        def __repr__(self):
            return "Client(hunter2)"

    @dryrun.write(omit=["key"])
    def charge(ctx: "RunContext[Deps]", client, key, *rest, **more): ...  # noqa: F821

    run = lane.primary(lambda: charge({"key": "hunter2"}, Client(), "hunter2", 1, note="x"))
    assert b"hunter2" not in run.to_json()
    assert run.calls[0].arguments.keys() == {"client", "rest", "note"}


def test_arguments_are_recorded_as_they_were_passed(lane):
    drain = dryrun.write(lambda items: items.clear(), name="drain")
    assert lane.primary(lambda: drain([1])).calls[0].arguments == {"items": [1]}


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: dryrun.write("refund"), "takes a function"),
        (lambda: dryrun.write(simulate=lambda id: 1)(plain), "'id', which is not one of"),
        (lambda: dryrun.read(omit=["key"])(plain), "no parameter 'key'"),
    ],
)
def test_a_wrong_declaration_fails_at_once(lane, declare, complaint):
    with pytest.raises(TypeError, match=complaint):
        declare()


def test_a_generator_is_replayed_item_by_item_with_its_error(lane):
    @dryrun.read
    def pages():
        yield {"page": (1,)}
        raise ValueError("no more")

    def script():
        seen = []
        with pytest.raises(ValueError, match="no more"):
            for page in pages():
                seen.append(page.pop("page"))
        return seen

    assert steps(lane.replay(script, lane.primary(script))) == [("pages", "tape")]
    assert lane.returned == [(1,)]


def test_what_a_reader_does_between_items_is_not_inside_the_generator(lane):
    rows, note = dryrun.write(generator), dryrun.write(plain)
    run = lane.primary(lambda: [note(row) for row in rows("A")])
    assert [(call.tool, call.parent) for call in run.calls] == [
        ("generator", None),
        ("plain", None),
    ]


def test_a_live_generator_still_takes_send_throw_and_close(lane):
    seen = []

    @dryrun.read
    def echo():
        try:
            while True:
                with contextlib.suppress(KeyError):
                    seen.append((yield))
        finally:
            seen.append("closed")

    def script():
        running = echo()
        next(running), running.throw(KeyError()), running.send(1), running.close()

    assert lane.primary(script).calls[0].outcome == "ok"
    assert seen == [1, "closed"]


def test_an_async_generator_that_writes_never_starts_in_shadow(lane):
    sent = []

    @dryrun.write
    async def send(to: str) -> AsyncIterator[str]:
        sent.append(to)
        yield f"sent to {to}"

    async def script(*people):
        return [line for to in people async for line in send(to)]

    lane.replay(lambda: script("a", "b"), lane.primary(lambda: script("a")))
    assert (lane.returned, sent) == (["sent to a", "ok"], ["a"])


def test_no_fault_in_recording_reaches_a_live_agent(lane):
    class Broken(datetime.date):
        def isoformat(self):
            raise RuntimeError

    value = Broken(2020, 1, 1)
    echo = dryrun.write(lambda it: it, name="echo", impact=lambda: 1 / 0, failed=lambda _: 1 / 0)
    run = lane.primary(lambda: (echo(1), dryrun.turn(input_tokens="many"), echo(value))[2])
    assert lane.returned is value
    assert (run.calls[0].outcome, run.calls[0].result) == ("ok", 1)
    assert run.limits_hit == ["own_fault"]
    assert process.counters["own_faults"] == 4


def test_a_result_past_the_limit_is_left_out_and_never_served(lane):
    big = dryrun.read(lambda: "x" * 2000, name="big")
    tape = lane.primary(big, max_value_bytes=1000)
    assert (tape.calls[0].omitted, tape.limits_hit) == (True, ["max_value_bytes"])
    assert steps(lane.replay(big, tape)) == [("big", "live")]


def test_a_value_that_holds_itself_is_left_out(lane):
    loop = []
    loop += [loop, loop]
    assert lane.primary(dryrun.read(lambda: loop, name="loop")).calls[0].omitted


def test_arguments_past_the_limit_still_tell_calls_apart(lane):
    put = dryrun.write(lambda name, text: None, name="put")
    tape = lane.primary(lambda: put("f", "x" * 2000), max_value_bytes=1000)
    run = lane.replay(lambda: (put("f", "y" * 2000), put("f", "x" * 2000)), tape)
    assert steps(run) == [("put", "simulated"), ("put", "tape")]
    assert tape.calls[0].arguments["name"] == "f"


def test_a_full_run_keeps_its_calls_and_drops_their_results(lane):
    big = dryrun.read(lambda n: "x" * 600, name="big")
    run = lane.primary(lambda: [big(1), big(2)], max_run_bytes=1000)
    assert [(call.arguments, call.omitted) for call in run.calls] == [
        ({"n": 1}, False),
        ({"n": 2}, True),
    ]
    assert run.limits_hit == ["max_run_bytes"]


def test_past_max_calls_a_live_agent_goes_on_and_a_replay_stops(lane):
    def script():
        return [dryrun.read(abs)(-n) for n in range(3)]

    run = lane.primary(script, max_calls=2)
    assert (lane.returned, len(run.calls), run.limits_hit) == ([0, 1, 2], 2, ["max_calls"])
    assert lane.replay(lambda: caught(RunStopped, script)).error.kind == "turn_cap"


def test_a_call_belongs_to_the_last_turn_and_a_handoff_is_a_step(lane):
    def script():
        dryrun.turn(input_tokens=8, output_tokens=1)
        dryrun.turn()
        current().handoff("billing")

    run = lane.primary(script)
    assert [(call.tool, call.turn, call.handoff) for call in run.calls] == [("billing", 1, True)]
    assert (run.turns[0].tokens, run.tokens) == (9, None)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MODE", "Shadow"),
        ("MODE", ""),
        ("HUB", "hub:8090"),
        ("MAX_CALLS", "0"),
        ("VERSION", "a\nb"),
    ],
)
def test_a_bad_setting_stops_the_start(lane, monkeypatch, name, value):
    monkeypatch.setenv(f"SHADOWLANE_{name}", value)
    with pytest.raises(ConfigError, match=f"SHADOWLANE_{name}"):
        dryrun.Middleware(None)


def test_importing_dryrun_loads_no_large_library():
    code = "import sys, dryrun; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], env=clean_environment()).split()
    assert not {b"fastapi", b"redis", b"rq", b"aiohttp", b"pydantic", b"httpx"} & set(loaded)
    assert not {b"shadow_core.wire", b"dryrun.tools._coverage", b"dryrun.safety.wall.inside"} & set(
        loaded
    )
