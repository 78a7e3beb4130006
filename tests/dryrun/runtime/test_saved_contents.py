"""What a run leaves in a dict of conversations is compared."""

import dataclasses

import pytest

import dryrun
from tests.diffing.runs import diff, keys


@dataclasses.dataclass
class Cart:
    total: int = 20


def found(lane, usual, other):
    primary = lane.primary(usual)
    assert not keys(diff(primary, lane.replay(usual, primary)))
    return keys(diff(primary, lane.replay(other, primary)))


def test_a_value_that_is_changed_in_place(lane):
    carts = dryrun.state.store({"ann": Cart()}, name="carts")

    def adding(amount):
        carts["ann"].total += amount

    assert found(lane, lambda: adding(5), lambda: adding(500)) == {
        "changed_state:carts.save:value.total"
    }


@pytest.mark.parametrize(
    ("mistake", "key"),
    [
        (lambda chats: chats.update(ann=[chats["ann"] and "and a new one"]), "lost_state"),
        (lambda chats: [*chats["ann"], "and a new one"], "missing_state"),
        (lambda chats: (chats["ann"].append("and a new one"), chats.update(all=[1])), "changed"),
    ],
)
def test_a_history_that_is_cut_or_not_saved_or_saved_for_all(lane, mistake, key):
    chats = dryrun.state.store({"ann": ["an old message"]}, name="chats")
    (seen,) = found(lane, lambda: chats["ann"].append("and a new one"), lambda: mistake(chats))
    assert seen.startswith(key)


def test_an_entry_that_is_only_read_is_no_save(lane):
    prices = dryrun.state.store({"tea": 3})
    assert not any(call.saves for call in lane.primary(lambda: prices["tea"]).calls)
