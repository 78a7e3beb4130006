"""A plain function that returns something to await."""

import asyncio
import gc
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pytest

import dryrun
from dryrun.runtime import _threads


def declared(ran, annotation=None):
    async def post(order):
        ran.append(order)
        return {"refunded": order}

    def refund(order):
        return post(order)

    if annotation:
        refund.__annotations__["return"] = annotation
    return dryrun.write(refund)


@pytest.mark.parametrize(
    "annotation", [None, Awaitable, Awaitable[dict], Coroutine[Any, Any, dict]]
)
def test_its_awaited_result_is_recorded_and_replayed(lane, annotation):
    refund = declared(ran := [], annotation)

    async def handle(order=7):
        return await refund(order)

    primary = lane.primary(handle)
    assert primary.calls[0].result == {"refunded": 7}
    lane.replay(handle, primary)
    assert lane.returned == {"refunded": 7}
    other = lane.replay(lambda: handle(8), primary)
    assert (ran, other.calls[0].outcome, other.calls[0].source) == ([7], "ok", "simulated")


def test_its_annotation_is_enough_without_a_tape(lane):
    refund = declared(ran := [], Awaitable[dict])

    async def handle():
        return await refund(7)

    lane.replay(handle)
    assert (ran, isinstance(lane.returned, dict)) == ([], True)


def started(ran, way, annotation):
    def post(order):
        ran.append(order)
        if order < 0:
            raise ValueError("no such order")
        return {"refunded": order}

    def refund(order):
        if way == "task":
            return asyncio.create_task(asyncio.to_thread(post, order))
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(post, order)

    if annotation:
        refund.__annotations__["return"] = annotation
    return dryrun.write(refund)


@pytest.mark.parametrize(
    ("way", "annotation"),
    [("task", None), ("task", asyncio.Task[dict]), ("pool", None), ("pool", Future)],
)
def test_a_futures_result_or_error_is_recorded_and_replayed(lane, way, annotation):
    refund = started(ran := [], way, annotation)

    async def handle(orders=(7, -1)):
        futures = [refund(order) for order in orders]
        awaitables = futures if way == "task" else map(asyncio.wrap_future, futures)
        return list(map(repr, await asyncio.gather(*awaitables, return_exceptions=True)))

    primary, returned = lane.primary(handle), lane.returned
    assert [(call.outcome, call.result) for call in primary.calls] == [
        ("ok", {"refunded": 7}),
        ("raised", None),
    ]
    lane.replay(handle, primary)
    assert lane.returned == returned
    other = lane.replay(lambda: handle([8]), primary)
    assert (sorted(ran), other.calls[0].source) == ([-1, 7], "simulated")


def test_a_task_that_nobody_awaits_still_reports_its_error(lane):
    refund, reports = started([], "task", None), []

    async def handle():
        asyncio.get_running_loop().set_exception_handler(lambda _, it: reports.append(it))
        await asyncio.wait([refund(-1)])
        await asyncio.sleep(0)
        gc.collect()

    lane.primary(handle)
    assert [each["message"] for each in reports] == ["Task exception was never retrieved"]


def test_a_future_that_outlives_the_run_is_a_write_that_was_made(lane):
    notify = dryrun.write(lambda: Future(), name="notify")
    primary = lane.primary(notify)
    assert primary.calls[0].outcome == "ok"
    lane.replay(notify, primary)
    assert lane.returned.result(0) is None


def test_a_futures_callback_belongs_to_the_run_that_added_it(lane):
    refund = dryrun.write(name="refund")(lambda order: "refunded")
    _threads.install()

    def handle():
        future = Future()
        future.add_done_callback(lambda done: refund(done.result()))
        with ThreadPoolExecutor(1) as pool:
            _threads.detached(pool.submit, future.set_result, 7)

    assert [call.arguments for call in lane.primary(handle).calls] == [{"order": 7}]
