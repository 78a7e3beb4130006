"""The parts that lay out a page, a report and an export."""

import csv
import io
import json
import re
import time

import pytest
from hypothesis import given, strategies as st

from diffing.comparing._comparison import compare
from diffing.comparing._findings import FindingTotal
from diffing.gate._verdict import Check, Verdict
from shadow_core import ShadowlaneError
from shadow_core.config.policy import Policy
from shadow_core.redact import Redactor
from shadow_core.run import Call
from shadowlane.console import _audit, _charts, _report, _words, example_ids, write_report
from shadowlane.console._marks import marked_answers, marked_arguments
from shadowlane.console._side_by_side import MAX_ROWS, side_by_side
from shadowlane.hub.times import parse_time
from shadowlane.verdict.reports import Report
from tests.shadowlane.console.scene import read, run, write

CALLS = st.lists(
    st.builds(
        Call,
        st.sampled_from("abc"),
        st.dictionaries(st.sampled_from("xy"), st.integers(0, 2)),
        st.sampled_from(["read", "write", "state"]),
    ),
    max_size=6,
)
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=8,
)


def compared(primary, candidate, control=None):
    return compare(primary, candidate, control, Policy())


def marks(pieces):
    return [piece.text for piece in pieces if piece.style == "mark"]


def text(pieces):
    return "".join(piece.text for piece in pieces)


def report_of(comparisons, examples=()):
    totals = [
        FindingTotal(finding, 1, 0, [comparison.id])
        for comparison in examples
        for finding in comparison.candidate_diff.findings
    ]
    return Report(Verdict("fail", "a reason", compared=len(comparisons)), totals)


@given(CALLS, CALLS, CALLS)
def test_every_call_is_shown_once_and_a_row_holds_the_pairs_of_the_diff(ours, theirs, usual):
    view = side_by_side(compared(run(*ours), run(*theirs), run(*usual)))
    for side, each in view.runs.items():
        cells = [row[side] for row in view.rows if row[side].call] + view.unscored[side]
        assert sorted(cell.index for cell in cells) == list(range(len(each.calls)))
    for row in view.rows:
        primary = row["primary"].index if row["primary"].call else None
        assert all(cell.step.primary == primary for cell in row.values() if cell.step)


def test_a_long_comparison_keeps_its_difference_among_the_rows_shown():
    reads = [read(order=number) for number in range(MAX_ROWS + 50)]
    view = side_by_side(compared(run(*reads), run(*reads, write())))
    assert (len(view.rows), view.rows_left_out) == (MAX_ROWS, 51)
    assert view.rows[-1]["candidate"].status == "extra"


@given(VALUES, VALUES)
def test_arguments_that_the_diff_calls_changed_have_a_mark_on_some_side(ours, theirs):
    [row] = side_by_side(compared(run(write(a=ours)), run(write(a=theirs)))).rows
    marked = marks(row["primary"].arguments) + marks(row["candidate"].arguments)
    assert bool(marked) == bool(row["candidate"].changed)


def test_a_change_is_marked_inside_json_that_came_as_a_string():
    pieces = marked_arguments({"body": '{"to": ["a", "b"], "n": 1}'}, ["body.to.1"])
    assert (text(pieces), marks(pieces)) == ('body: {"to": ["a", "b"], "n": 1}', ['"b"'])


def test_a_long_argument_does_not_push_the_changed_one_out():
    assert marks(marked_arguments({"essay": "x" * 30_000, "amount": 5}, ["amount"])) == ["5"]


@given(st.text(), st.text())
def test_diffed_answers_lose_no_character_and_agree_outside_the_marks(ours, theirs):
    left, right = marked_answers(ours, theirs)
    assert (text(left), text(right)) == (ours, theirs)
    unmarked = [text(p for p in side if not p.style).split() for side in (left, right)]
    assert "".join(unmarked[0]) == "".join(unmarked[1])


def test_an_answer_without_spaces_is_diffed_by_character():
    assert [marks(side) for side in marked_answers("已退款五十元", "已退款九十元")] == [
        ["五"],
        ["九"],
    ]


@given(st.floats(0.001, 0.99), st.floats(-1, 1))
def test_a_figure_is_drawn_inside_the_chart_and_on_its_own_side_of_the_limit(limit, value):
    drawn = _charts.interval(Check("errors", "wait", value, value, value, limit)).estimate
    assert 0 < drawn < 100
    assert (drawn - _charts.LIMIT_AT) * (value - limit) >= 0


def test_the_timeline_breaks_where_nothing_was_compared():
    some = {"compared": 4, "divergences|candidate|effects": 1}
    line = _charts.timeline({0: some, 5: {"compared": 4}, 20: some}, 5, "effects", ["candidate"])
    assert [point.shares["candidate"] for point in line.points] == [0.25, 0, 0.25]
    assert re.findall("[ML]", line.path("candidate")) == ["M", "L", "M"]


def test_a_week_of_timeline_is_merged_into_few_points_and_loses_no_comparison():
    line = _charts.timeline({300 * i: {"compared": 9} for i in range(2016)}, 300, "tools", ["a"])
    assert len(line.points) <= 60
    assert sum(point.compared for point in line.points) == 9 * 2016


def test_a_share_is_never_rounded_to_none_or_all():
    shown = [_words.share(value) for value in (0, 1e-5, 0.105, 0.99999, 1, None)]
    assert shown == ["0%", "<0.1%", "10.5%", ">99.9%", "100%", "–"]


@given(st.lists(st.text('=+-@;,"\t\r\n a', max_size=8), min_size=2, max_size=3))
def test_no_csv_cell_starts_a_formula_whichever_delimiter_a_spreadsheet_takes(cells):
    line = _audit.csv_line(cells)
    for delimiter in ",;\t":
        for row in csv.reader(io.StringIO(line, newline=""), delimiter=delimiter):
            assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in row)
    [row] = csv.reader(io.StringIO(line, newline=""))
    assert [cell.replace("'", "") for cell in row] == cells


def test_json_in_a_csv_cell_is_left_as_it_is():
    arguments = json.dumps({"amount": -5, "note": "=1+1"})
    assert next(csv.reader([_audit.csv_line([arguments])])) == [arguments]


@pytest.mark.parametrize(
    "written",
    ["86400", "1970-01-02", "1970-01-02 00:00", "1970-01-02T00:00Z", "1970-01-02T02:00 02:00"],
)
def test_a_time_may_be_written_in_several_ways(written):
    assert parse_time("since", written) == 86400


def test_a_duration_is_that_long_ago():
    before = time.time()
    assert before - 5400 <= parse_time("since", "1h30m") <= time.time() - 5400


def test_a_report_is_redacted(tmp_path):
    private = ("jo@example.com", "hunter2", "4242424242424242", "ORDER-77", "You are a secret")
    said = f"Mailed {private[0]} about {private[2]} and {private[3]}"
    candidate = run(write(password=private[1], to=said), answer=said, system_prompt=private[4])
    comparison = compared(run(write(password="old", to="x")), candidate)
    report = report_of([comparison], [comparison])
    write_report(tmp_path / "report.html", report, [comparison], Redactor([r"ORDER-\d+"]))
    page = (tmp_path / "report.html").read_text()
    assert "Mailed" in page
    assert [each for each in private if each in page] == []


def test_a_report_is_bounded_and_keeps_the_findings_examples_first(tmp_path, monkeypatch):
    monkeypatch.setattr(_report, "MAX_COMPARISON_BYTES", 100_000)
    dull = [compared(run(id=f"dull-{n}"), run(answer="word " * 2000)) for n in range(120)]
    example = compared(run(id="the-example"), run(write()))
    report = report_of([*dull, example], [example])
    write_report(tmp_path / "report.html", report, [*dull, example])
    page = (tmp_path / "report.html").read_text()
    assert example_ids(report) == ["the-example"]
    assert re.search("<h1>Comparison <code>(.*?)<", page)[1] == "the-example"
    assert f"{page.count('<article')} of 121" in page
    assert len(page) < 150_000
    targets = set(re.findall('href="#(.*?)"', page))
    assert targets <= set(re.findall(' id="(.*?)"', page))


def test_characters_that_hide_or_reorder_text_are_spelled_out(tmp_path):
    comparison = compared(run(write(to="a")), run(write(to="\u202egpj"), answer="\x1b[2J \ud83d"))
    write_report(tmp_path / "report.html", report_of([comparison]), [comparison])
    page = (tmp_path / "report.html").read_text()
    assert all(escaped in page for escaped in (r"\u202egpj", r"\u001b", r"\ud83d"))


def test_a_report_that_cannot_be_written_names_the_path(tmp_path):
    with pytest.raises(ShadowlaneError, match=r"missing.report\.html: No such file"):
        write_report(tmp_path / "missing" / "report.html", report_of([]), [])
