"""A replay whose response a user may get says whether a write can still follow it."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx
import pytest
from fastapi import FastAPI

import dryrun
from dryrun.safety.tripwire._rules import block
from shadow_core.replay import LATE_EFFECTS, REPLAY_PATH, Handshake, Replayed
from tests.dryrun.runtime.support import sealed


@pytest.fixture
def api(lane):
    lane.become("shadow")
    return FastAPI()


async def ask(api):
    """The reply to a replay, and the counters of the handshake after it."""
    transport = httpx.ASGITransport(dryrun.Middleware(api))
    async with httpx.AsyncClient(transport=transport, base_url="http://agent") as client:
        reply = await client.post(REPLAY_PATH, content=sealed("/", serves_user=True))
        handshake = await client.get(REPLAY_PATH)
    return Replayed.from_json(reply.content), Handshake.from_json(handshake.content).counters


@pytest.mark.parametrize("way", ["task", "thread", "timer", "executor"])
async def test_work_that_outlives_the_response_is_reported(api, way):
    done, started = threading.Event(), []

    @api.post("/")
    async def chat():
        if way == "task":
            started.append(asyncio.create_task(asyncio.Event().wait()))
        elif way == "executor":
            ThreadPoolExecutor(1).submit(done.wait)
        else:
            thread = threading.Timer(0, done.wait) if way == "timer" else None
            (thread or threading.Thread(target=done.wait)).start()

    try:
        assert (await ask(api))[0].left_running
    finally:
        done.set()
        for task in started:
            task.cancel()


async def test_work_that_was_waited_for_or_cancelled_is_not(api):
    async def gather():
        await asyncio.gather(asyncio.sleep(0), asyncio.to_thread(int))
        asyncio.create_task(asyncio.Event().wait()).cancel()

    @api.post("/")
    def chat():
        anyio.from_thread.run(gather)

    replayed, _ = await ask(api)
    assert (replayed.response.status, replayed.left_running) == (200, False)


@pytest.mark.parametrize("effect", ["write", "save", "stopped"])
async def test_an_effect_in_no_run_is_late_unless_it_came_before_the_first_replay(api, effect):
    def attempt():
        with contextlib.suppress(dryrun.SideEffectBlocked):
            if effect == "stopped":
                block("http", "POST http://127.0.0.1/refunds")
            (dryrun.write if effect == "write" else dryrun.state.save)(lambda: None)()

    api.post("/")(lambda: None)
    attempt()
    replayed, counters = await ask(api)
    assert (replayed.late_effects, counters.get(LATE_EFFECTS)) == (0, None)
    attempt()
    replayed, counters = await ask(api)
    assert (replayed.late_effects, counters[LATE_EFFECTS]) == (1, 1)
