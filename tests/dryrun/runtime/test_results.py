"""What a replay gets back: recorded results and errors in their own types, or simulated ones."""

import dataclasses
import datetime
import enum
import sys
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Literal, NamedTuple

import fastapi
import httpx
import pydantic
import pytest
from hypothesis import given, strategies as st
from typing_extensions import TypedDict

import dryrun
from shadow_core.run import Call, Raised
from tests.dryrun.runtime.support import caught


class Status(enum.Enum):
    FAILED = 0
    DONE = 1


class Order(pydantic.BaseModel):
    order_id: str = pydantic.Field(alias="orderId")
    total: Decimal
    at: datetime.date


@dataclasses.dataclass(frozen=True, slots=True)
class Receipt:
    order_id: str
    amount: float
    status: Status
    error: str | None


class Point(NamedTuple):
    x: int
    y: int


class Ticket(TypedDict):
    order_id: str
    state: Literal["error", "open"]


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__()
        self.code = code

    def __str__(self):
        return f"declined: {self.code}"


ORDER = Order(orderId="A", total=Decimal("1.10"), at=datetime.date(2026, 1, 2))


def tool_returning(value, annotation=None, declare=dryrun.read):
    def tool():
        if isinstance(value, Exception):
            raise value
        return value

    if annotation:
        tool.__annotations__["return"] = annotation
    return declare(tool)


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (ORDER, Order),
        (ORDER, None),
        ([ORDER], list[Order]),
        ({"orders": [ORDER], "a/b": (1, 2)}, dict),
        (Receipt("A", 1.5, Status.DONE, None), Receipt),
        (Point(1, 2), None),
        ({1: {"a", "b"}}, None),
        ([b"\xff", uuid.UUID(int=1), Path("a"), datetime.timedelta(hours=1), float("inf")], None),
        ({"order_id": "A", "state": "open", "more": 1}, Ticket),
        (5, float),
        ({"not": "text"}, str),
        (None, Order),
        ("Error: no such order", Order),
    ],
)
def test_a_result_comes_off_the_tape_as_it_went_on(lane, value, annotation):
    tool = tool_returning(value, annotation)
    assert lane.replay(tool, lane.primary(tool)).calls[0].source == "tape"
    assert lane.returned == value
    assert type(lane.returned) is type(value)


def test_any_nesting_of_common_values_survives_the_tape(lane):
    leaves = st.one_of(
        *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text()),
        *(st.binary(), st.datetimes(), st.decimals(allow_nan=False), st.frozensets(st.integers())),
    )

    def containers(inner):
        keyed = (st.dictionaries(keys, inner) for keys in (st.text(), st.integers()))
        return st.one_of(st.lists(inner), st.tuples(inner, inner), *keyed)

    @given(st.recursive(leaves, containers, max_leaves=8))
    def check(value):
        tool = tool_returning(value)
        assert lane.replay(tool, lane.primary(tool)).calls[0].source == "tape"
        assert lane.returned == value

    check()


def test_a_tape_written_by_hand_is_fitted_to_the_annotation(lane):
    tape = [Call("tool", {}, result={"orderId": "A", "total": "1.10", "at": "2026-01-02"})]
    lane.replay(tool_returning(None, Order), tape)
    assert lane.returned == ORDER


def test_a_result_that_no_longer_fits_its_type_misses(lane):
    run = lane.replay(tool_returning(ORDER, Order), [Call("tool", {}, result={"id": "A"})])
    assert run.calls[0].source == "live"


def test_an_object_that_json_cannot_hold_misses(lane):
    tool = tool_returning({"row": object()})
    assert lane.replay(tool, lane.primary(tool)).calls[0].source == "live"


def test_the_tape_builds_no_class_but_plain_data(lane, tmp_path):
    target = tmp_path / "made"
    tape = [Call("tool", {}, result=str(target), types={"": "logging:FileHandler"})]
    assert lane.replay(tool_returning("real"), tape).calls[0].source == "live"
    assert not target.exists()


def test_changing_a_result_changes_neither_the_record_nor_the_tape(lane):
    tool = dryrun.read(lambda: {"items": [1]}, name="tool")
    tape = lane.primary(lambda: tool()["items"].append(2))
    lane.replay(lambda: (tool()["items"].append(3), tool())[1], tape)
    assert lane.returned == tape.calls[0].result == {"items": [1]}


def raised_in_replay(lane, tool, tape=None):
    def script():
        return caught(Exception, tool)

    run = lane.replay(script, tape or lane.primary(script))
    assert run.calls[0].source == "tape"
    return lane.returned


@pytest.mark.parametrize(
    "error",
    [
        KeyError("A"),
        Declined(code=Status.FAILED),
        fastapi.HTTPException(404, "gone"),
        OSError(2, "missing"),
    ],
)
def test_an_error_comes_off_the_tape_in_its_own_type(lane, error):
    again = raised_in_replay(lane, tool_returning(error, declare=dryrun.write))
    assert (type(again), str(again), vars(again)) == (type(error), str(error), vars(error))


def test_an_http_clients_error_keeps_its_status(lane):
    error = httpx.HTTPStatusError("no", request=None, response=httpx.Response(404))
    again = raised_in_replay(lane, tool_returning(error))
    assert isinstance(again, httpx.HTTPStatusError)
    assert again.response.status_code == 404


def test_a_validation_error_is_still_caught_as_a_value_error(lane):
    error = caught(pydantic.ValidationError, Order)
    again = raised_in_replay(lane, tool_returning(error))
    assert isinstance(again, ValueError)
    assert str(again) == str(error)


@pytest.mark.parametrize("name", ["tabnanny:NannyNag", "builtins:SystemExit", "os:system"])
def test_an_error_on_the_tape_imports_nothing_and_is_always_an_exception(lane, name):
    tape = [Call("tool", {}, outcome="raised", raised=Raised(name, "boom"))]
    assert str(raised_in_replay(lane, tool_returning(None), tape)) == "boom"
    assert "tabnanny" not in sys.modules


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (None, None),
        (bool, True),
        (dict, {"status": "ok"}),
        (list[str], []),
        (tuple[bool, str], (True, "ok")),
        (Receipt, Receipt("A", 12.5, Status.DONE, None)),
        ("Receipt | None", Receipt("A", 12.5, Status.DONE, None)),
        (Ticket, {"order_id": "A", "state": "open"}),
        (Point, Point(1, 1)),
    ],
)
def test_a_bare_write_makes_up_a_success_of_its_return_type(lane, annotation, expected):
    @dryrun.write
    def refund(order_id: str, amount: float) -> annotation:
        raise AssertionError

    lane.replay(lambda: refund("A", 12.5))
    assert lane.returned == expected


def test_a_made_up_model_is_a_valid_one(lane):
    lane.replay(tool_returning(None, Order, dryrun.write))
    assert Order.model_validate_json(lane.returned.model_dump_json(by_alias=True))


def test_simulate_takes_the_parameters_it_names_and_may_be_async(lane):
    async def simulate(amount):
        return {"refunded": amount}

    @dryrun.write(simulate=simulate)
    async def refund(order_id, amount):
        raise AssertionError

    lane.replay(lambda: refund("A", 3))
    assert lane.returned == {"refunded": 3}


@pytest.mark.parametrize(
    ("args", "complaint"), [(("A",), "missing a required"), (("A", "lots"), "bad 'amount'")]
)
def test_a_write_that_does_not_fit_its_signature_is_no_effect(lane, args, complaint):
    @dryrun.write
    def refund(order_id: str, amount: float, log: "OnlyForTypeCheckers" = None):  # noqa: F821
        raise AssertionError

    run = lane.replay(lambda: caught(TypeError, refund, *args))
    assert run.calls[0].outcome == "invalid"
    assert complaint in run.calls[0].raised.message


def test_a_value_that_means_failure_is_no_effect_on_either_side(lane):
    tool = tool_returning("Error: late", declare=dryrun.write(failed=lambda r: "Error" in r))
    tape = lane.primary(tool)
    assert tape.calls[0].outcome == lane.replay(tool, tape).calls[0].outcome == "rejected"
