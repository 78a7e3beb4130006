import asyncio

import pytest

from harness.eight_changes import MARKS, SimulatedReplays
from shadowlane.explain.search import CauseSearch, SearchStopped


def named(world, found):
    return sorted(sorted(world.names(cause.changes)) for cause in found.causes)


@pytest.mark.parametrize(
    "guilty", [*([[name]] for name in MARKS), [["hasty", "model"]], [["coupon"], ["limit"]]]
)
def test_it_names_the_guilty_changes_and_clears_the_rest(guilty):
    world = SimulatedReplays(1, guilty, 0.75, 0.03)
    found = asyncio.run(world.search().run())
    assert named(world, found) == guilty
    assert world.names(found.cleared) == {*MARKS} - {name for group in guilty for name in group}


@pytest.mark.parametrize(
    ("in_code", "has_control", "outcome"),
    [(True, True, "code"), (False, True, "noise"), (True, False, "undecided")],
)
def test_examples_that_all_showed_it_once_blame_no_change(in_code, has_control, outcome):
    found = asyncio.run(SimulatedReplays(1, [], 0.75, 0.3, in_code).search(has_control).run())
    assert (found.outcome, found.causes) == (outcome, [])


def test_what_the_traffic_proved_is_not_called_noise_for_failing_to_come_back():
    async def never(kept, start, count):
        return [False] * count

    assert asyncio.run(CauseSearch(3, never, True, is_known_real=True).run()).outcome == "undecided"


def test_a_spent_budget_clears_nothing():
    world = SimulatedReplays(1, [["hasty"]], 0.75, 0.03)

    async def limited(kept, start, count):
        if world.replays > 50:
            raise SearchStopped("spent")
        return await world.replay(kept, start, count)

    found = asyncio.run(CauseSearch(8, limited, True).run())
    assert (found.outcome, found.stopped, found.cleared) == ("undecided", "spent", set())
