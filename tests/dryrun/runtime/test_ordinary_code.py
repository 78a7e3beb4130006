"""Ways of writing an agent that must neither leak a write nor break."""

import asyncio
import contextvars
import functools

import flask
import pytest
from pydantic_ai import Agent
from starlette.requests import Request

import dryrun
from dryrun.runtime._process import process
from shadow_core import ConfigError
from tests.dryrun.runtime.support import steps


def handing_on(function):
    return functools.wraps(function)(lambda *args: function(*args))


def running(function):
    return functools.wraps(function)(lambda *args: asyncio.run(function(*args)))


@pytest.mark.parametrize("decorator", [handing_on, running])
def test_an_async_write_under_a_plain_decorator_is_recorded_and_replayed(lane, decorator):
    written = []

    @dryrun.write
    @decorator
    async def refund(order: str) -> dict:
        written.append(order)
        return {"refunded": order}

    async def awaiting():
        return await refund("A")

    script = awaiting if decorator is handing_on else lambda: refund("A")
    primary = lane.primary(script)
    assert primary.calls[0].result == lane.returned == {"refunded": "A"}
    assert steps(lane.replay(script, primary)) == [("refund", "tape")]
    assert (lane.returned, written) == ({"refunded": "A"}, ["A"])


def test_a_shadow_process_refuses_a_write_that_a_decorator_below_has_kept(lane):
    tools = {}

    def register(function):
        return tools.setdefault(object(), function)

    def define():
        @dryrun.write(
            name="refund",
        )
        @register
        def refund(): ...

    define()
    lane.become("shadow")
    with pytest.raises(ConfigError, match="@register keeps the real refund"):
        define()


def test_decorators_below_a_write_that_keep_nothing_unguarded_are_welcome(lane):
    lane.become("shadow")
    agent = Agent()

    @dryrun.write
    @handing_on
    def refund(order: str): ...

    @dryrun.write
    @agent.tool_plain
    def cancel(order: str): ...

    def email(): ...

    tools = {"email": email}
    tools["email"] = dryrun.write(tools["email"])
    assert set(process.tools) >= {"refund", "cancel", "email"}


def test_a_cached_read_can_still_be_cleared(lane):
    cached = dryrun.read(functools.cache(lambda order: order))
    cached("A")
    cached.cache_clear()
    assert cached.cache_info().currsize == 0


def test_a_setting_made_on_the_middleware_reaches_the_app(lane):
    inner = flask.Flask(__name__)
    dryrun.WSGIMiddleware(inner).secret_key = "kept"
    assert inner.secret_key == "kept"


def test_a_request_passed_to_a_tool_does_not_put_its_credentials_on_the_tape(lane):
    request = Request({"type": "http", "headers": [(b"authorization", b"Bearer secret")]})
    run = lane.primary(lambda: dryrun.write(lambda request: None)(request))
    assert run.calls[0].arguments == {"request": "<Request>"}


def test_a_write_that_outlives_its_run_is_counted_apart_from_one_that_had_none(lane):
    refund = dryrun.write(lambda: pytest.fail("it ran"))
    lane.replay(contextvars.copy_context)
    refund()
    lane.returned.run(refund)
    assert (process.counters["writes_outside_a_run"], process.counters["writes_after_a_run"]) == (
        2,
        1,
    )
