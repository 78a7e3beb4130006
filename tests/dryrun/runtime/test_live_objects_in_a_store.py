import contextlib
import sqlite3

import pytest

import dryrun


class Source:
    def __init__(self, connection):
        self.connection = connection


@pytest.mark.parametrize("held", [lambda it: it, Source, lambda it: {"db": it}])
def test_an_entry_that_the_tape_cannot_carry_is_named_as_the_cause(lane, held):
    sources, errors = dryrun.state.store({}, name="sources"), {}

    def look_up():
        for user in ("ann", "bob"):
            try:
                sources[user]
            except KeyError as error:
                errors[user] = str(error)

    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        sources["ann"] = held(connection)
        primary = lane.primary(look_up)
    del sources["ann"]
    assert lane.replay(look_up, primary).tainted
    assert "'sources'" in errors["ann"] and "live object" in errors["ann"]
    assert errors["bob"] == "'bob'"
