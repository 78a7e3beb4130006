"""A message's partition and headers are compared, but not those that change in every run."""

import itertools
import uuid

import pytest

from diffing.cases.grading import _argument_problems
from diffing.comparing._comparison import compare
from dryrun.safety.guards._job_options import message_options
from shadow_core.cases.format import ExpectedCall
from shadow_core.config.policy import Policy
from tests.diffing.runs import call, keys, run
from tests.diffing.test_gate import gate

TENANT = str(uuid.UUID(int=7))
CHANGED = "changed_effect:kafka.produce:job_options."
_ticks = itertools.count(1_800_000_000)


def sending(partition=0, **changes):
    headers = {"kind": "refund", "tenant": TENANT, "mark": str(uuid.uuid4())}
    headers |= {"sent": str(next(_ticks))} | changes
    options = {"partition": partition, "headers": {k: v for k, v in headers.items() if v}}
    return run(call("get", result=TENANT), call("kafka.produce", value=7, job_options=options))


def found(primary, candidate, control):
    return keys(compare(primary, candidate, control, Policy(tools={"get": "read"})).candidate_diff)


@pytest.mark.parametrize("has_control", [True, False])
def test_an_identical_candidate_does_not_differ_and_passes(has_control):
    runs = sending(), sending(), sending() if has_control else None
    assert found(*runs) == set()
    assert gate((250, runs)).verdict().verdict == "pass"


def test_a_control_shows_which_other_headers_belong_to_the_process():
    primary = sending(host="a", span="only in production")
    assert found(primary, sending(host="b"), sending(host="c")) == set()


@pytest.mark.parametrize("has_control", [True, False])
@pytest.mark.parametrize(
    ("changes", "path"),
    [
        ({"partition": 3}, "partition"),
        ({"kind": "charge"}, "headers.kind"),
        ({"kind": None}, "headers.kind"),
        ({"urgent": "yes"}, "headers.urgent"),
        ({"tenant": str(uuid.UUID(int=8))}, "headers.tenant"),
        ({"mark": "fixed"}, "headers.mark"),
        ({"sent": "1900000000"}, "headers.sent"),
    ],
)
def test_another_partition_or_header_gets_no_pass(changes, path, has_control):
    runs = sending(), sending(**changes), sending() if has_control else None
    assert CHANGED + path in found(*runs)
    assert gate((250, runs)).verdict().verdict != "pass"


@pytest.mark.parametrize("has_control", [True, False])
def test_a_changing_header_that_the_candidate_drops_gets_no_pass(has_control):
    runs = sending(), sending(mark=None), sending() if has_control else None
    assert gate((250, runs)).verdict().verdict != "pass"


def test_a_case_checks_the_headers_that_it_names():
    arguments = {"value": 7, "job_options": {"headers": {"kind": "refund"}, "partition": 0}}
    expected = ExpectedCall(tool="kafka.produce", arguments=arguments)
    assert _argument_problems(expected, sending().calls[1], Policy()) == []
    assert _argument_problems(expected, sending(kind="charge").calls[1], Policy())


def test_an_amqp_messages_headers_are_recorded_without_its_trace():
    headers = {"region": b"eu", "x-delay": 5, "traceparent": "00-ab-cd-01"}
    options = message_options({"application_headers": headers})
    assert (options["headers"], options["delay"]) == ({"region": "eu"}, 5)


@pytest.mark.parametrize(("late", "differs"), [(1, False), (-1, True), (300, True)])
def test_a_clock_may_tick_for_the_candidate_alone(late, differs):
    runs = [sending(sent=str(1_800_000_000 + each)) for each in (0, late, 0)]
    assert found(*runs) == ({CHANGED + "headers.sent"} if differs else set())
