"""Long lists and dicts are copied in slices, and within a time."""

import collections
import datetime
import decimal
import enum
import math
import random

import pytest

import dryrun
from dryrun.codec._values import Encoder, TooLarge, revive


class Colour(enum.StrEnum):
    RED = "red"


ODD = [(1, 2), {1: "a"}, {3}, b"x", math.inf, Colour.RED, decimal.Decimal("1.5"), 2**70, 1.0, True]
ODD += [datetime.date(2020, 1, 2), collections.OrderedDict(a=1), "\ud800", -0.0]


@pytest.mark.parametrize("odd", ODD, ids=ascii)
@pytest.mark.parametrize("as_dict", [False, True])
def test_one_odd_value_among_many_plain_rows_is_recorded_as_if_alone(monkeypatch, odd, as_dict):
    rows = [{"id": n, "tags": ["a", None]} for n in range(200)]
    rows[random.Random(ascii(odd)).randrange(200)]["tags"][1] = odd
    value = {f"row {n}": row for n, row in enumerate(rows)} if as_dict else rows
    sliced, walked = Encoder(), Encoder()
    copy = sliced.encode(value)
    monkeypatch.setattr("dryrun.codec._values._MANY_ITEMS", math.inf)
    assert (repr(copy), sliced.types) == (repr(walked.encode(value)), walked.types)
    assert revive(copy, sliced.types, {}) == value


def test_the_copy_is_deep_and_runs_none_of_the_agents_code():
    rows = [{"tags": []} for _ in range(100)]
    rows[70]["cursor"] = cursor = iter([1, 2])
    copy = Encoder().encode(rows)
    rows[5]["tags"].append("later")
    assert (copy[5], list(cursor)) == ({"tags": []}, [1, 2])


def test_rows_that_hold_themselves_or_are_too_many_are_too_large():
    rows = [{"id": n} for n in range(100)]
    with pytest.raises(TooLarge):
        Encoder(500).encode(rows)
    rows[50]["all"] = rows
    with pytest.raises(TooLarge):
        Encoder().encode(rows)


def test_a_result_that_is_slow_to_copy_is_left_out_of_a_users_request(lane):
    rows = [{"price": decimal.Decimal(n), "at": (n, n)} for n in range(5000)]
    run = lane.primary(dryrun.read(lambda: rows, name="search"), max_recording_ms=1)
    assert lane.returned is rows
    assert (run.calls[0].omitted, run.limits_hit) == (True, ["max_recording_ms"])
