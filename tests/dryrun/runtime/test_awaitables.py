"""A plain function that returns something to await."""

from collections.abc import Awaitable, Coroutine
from typing import Any

import pytest

import dryrun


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
