"""What a backtest's table says, and which conversations it keeps."""

import pytest

from diffing import Check, Finding, FindingTotal, ReviewItem, Theme, Verdict, compare
from shadow_core.config.policy import Policy
from shadow_core.run import Run
from shadow_store.status import Pair
from shadow_store.stored import StoredComparison, StoredRequest
from shadowlane.backtest import reports
from shadowlane.backtest._examples import Differing, examples_of
from shadowlane.backtest.results import BacktestResult, CandidateResult, RunAverages, WindowFacts
from shadowlane.verdict.reports import Format


def write(name, candidate, control, examples=()):
    finding = Finding(name, name, "missing_effect", check="missing_effect:refund", write=True)
    return FindingTotal(finding, candidate, control, [*examples])


def read(name, candidate, control):
    return FindingTotal(Finding(name, name, "changed_call"), candidate, control)


def result_of(findings=(), **verdict):
    found = Verdict("wait", "why", "v1", "v2", has_control=True, **verdict)
    candidate = CandidateResult("candidate", "build", found, [*findings])
    return BacktestResult("0123456789ab", 1, "shop", "", 0, WindowFacts("archive"), [candidate])


def row(result):
    return dict(zip(reports.COLUMNS, next(reports.rows(result)), strict=True))


@pytest.mark.parametrize(
    ("findings", "top"),
    [
        ([read("r", 1, 0), write("w", 26, 15)], "w (26 to 15); r (1 to 0)"),
        ([read("r", 1, 0), write("w", 27, 25)], "w (27 to 25); r (1 to 0)"),
        (
            [read("r", 60, 0), read("s", 9, 0), write("w", 26, 15)],
            "w (26 to 15); r (60 to 0); and 1 more",
        ),
        (
            [write("w", 3, 2), write("x", 5, 4), read("r", 60, 0)],
            "r (60 to 0); w (3 to 2); and 1 more",
        ),
        ([write("w", 15, 15), read("r", 26, 15)], "-"),
    ],
)
def test_no_lesser_finding_hides_a_grave_one(findings, top):
    assert row(result_of(findings))["top findings"] == top


@pytest.mark.parametrize(("measured", "cell"), [(1.02, "53 ms (1.02x)"), (None, "53 ms")])
def test_latency_has_no_ratio_but_its_checks(measured, cell):
    result = result_of(checks=[Check("latency", "pass", measured, unit="ratio")])
    result.candidates[0].averages = RunAverages(seconds=0.053)
    result.candidates[0].reference_averages = RunAverages(seconds=0.004)
    assert row(result)["latency"] == cell


def test_whatever_a_result_points_to_is_kept_whole_and_printed_by_id(tmp_path, capsys):
    differing, pair = Differing(tmp_path), Pair("v1", "v2", "", "", 0)
    for number in range(150):
        for id, answer in ((f"before-{number}", "Yes"), (f"r{number}", "No")):
            compared = compare(Run(id, answer="Yes"), Run(id, answer=answer), None, Policy())
            stored = StoredComparison(id, number, pair, StoredRequest("GET", "/"), compared)
            differing.add(compared, lambda stored=stored: stored)
        differing.end_conversation()
    findings = [write(f"w{n}", 5, 0, (f"r{5 * n + k}" for k in range(5))) for n in range(29)]
    theme = Theme("answers:shorter", "shorter", 0.5, 0, ["r149"])
    item = ReviewItem("answers", "answers", "The answers changed", examples=["r148"])
    result = result_of(findings, themes=[theme], review=[item])
    [candidate] = result.candidates
    kept = examples_of(result.id, 0, candidate, differing)
    differing.close()
    assert (len(kept), len(candidate.examples)) == (100, 31)
    assert [each.id for each in kept["r149"].exchanges] == ["before-149", "r149"]
    for form in (Format.table, Format.markdown):
        reports.show(result, form)
        printed = capsys.readouterr().out.replace("\\", "")
        assert all(kept[id].id in printed for id in ("r0", "r148", "r149"))
        assert "r148" not in printed
