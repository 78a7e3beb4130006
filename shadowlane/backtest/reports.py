"""A backtest's result in the forms of `check`."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

from rich.console import Console
from rich.text import Text

from diffing import Check, FindingTotal, Verdict, is_major, percent, theme_line
from shadow_core.errors import ShadowlaneError
from shadow_core.record import Json
from shadow_store.data_dir import private_file
from shadow_store.stored import StoredComparison
from shadowlane._money import dollars
from shadowlane.backtest.results import BacktestResult, CandidateResult, GroupResult
from shadowlane.cli.printing import say
from shadowlane.console.links import FileLinks, anchor
from shadowlane.examples.records import Example
from shadowlane.verdict.reports import Format, Report
from shadowlane.verdict.reports.content import account_lines, figure, printable, what_changed
from shadowlane.verdict.reports.forms import markdown_table, markdown_text, rendered, write_out
from shadowlane.verdict.reports.terminal import encodable, plain_table

COLUMNS = (
    "candidate", "verdict", "compared", "tokens", "cost", "latency", "off tape", "top findings",
)  # fmt: skip
GROUP_COLUMNS = ("by", "value", "compared", "differing", "control", "top findings")
LEGEND = (
    "Tokens and cost are means for a request and latency is the median, each with the ratio "
    "that its check measured. Findings count the candidate's to the control's."
)
_NUMBERS = ("compared", "tokens", "cost", "latency", "off tape", "differing", "control")
_COLOURS = {"pass": "green", "fail": "red", "wait": "yellow"}
_TOP_FINDINGS = 2  # in a table's cell
_LISTED_FINDINGS = 10
_PIPED_WIDTH = 200

Row = tuple[str, ...]


def rows(result: BacktestResult) -> Iterator[Row]:
    for each in result.candidates:
        ours, times, off_tape = each.averages, _ratios(each.verdict), each.off_tape_share
        yield (
            label(each),
            each.verdict.verdict,
            f"{each.verdict.compared:,}",
            "-" if ours.tokens is None else f"{ours.tokens:,.0f}{times['tokens']}",
            "-" if ours.cost is None else dollars(ours.cost) + times["cost"],
            "-" if ours.seconds is None else _time(ours.seconds) + times["latency"],
            "-" if off_tape is None else percent(off_tape),
            _top_with_themes(each.findings, each.verdict),
        )


def group_rows(candidate: CandidateResult) -> Iterator[Row]:
    def share(part: int, group: GroupResult) -> str:
        return f"{part:,} ({percent(part / group.compared)})" if group.compared else "-"

    controlled = candidate.verdict.has_control
    for group in candidate.groups:
        yield (
            *(group.by, group.value, f"{group.compared:,}", share(group.differing, group)),
            share(group.control_differing, group) if controlled else "-",
            _top(group.findings, candidate.verdict),
        )


def label(candidate: CandidateResult) -> str:
    version = candidate.verdict.candidate
    return version if candidate.name in (version, "candidate") else f"{candidate.name} ({version})"


def _ratios(verdict: Verdict) -> defaultdict[str, str]:
    """The checks' own: a replay beside a recording would compare two machines, or two loads."""
    measured = (check for check in verdict.checks if check.estimate is not None)
    return defaultdict(str, {c.name: f" ({figure(c, c.estimate)})" for c in measured})


def _time(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def _telling(findings: Sequence[FindingTotal], verdict: Verdict) -> list[FindingTotal]:
    """The gravest first. A finding that can fail a check is left out only if the control shows it
    as often. Any other must be new, or lead the control by two standard deviations."""

    def lead(total: FindingTotal) -> float:
        return total.excess / math.sqrt(total.candidate + total.control or 1)

    def order(total: FindingTotal) -> tuple[bool, bool, bool, float]:
        is_grave = is_major(total.finding)
        stands_out = lead(total) > (1 if is_grave else 2)
        return total.finding.key in verdict.accepted, not stands_out, not is_grave, -lead(total)

    return sorted(
        (t for t in findings if not t.control or lead(t) > (0 if is_major(t.finding) else 2)),
        key=order,
    )


def _count(total: FindingTotal, verdict: Verdict) -> str:
    return f"{total.candidate:,}" + (f" to {total.control:,}" if verdict.has_control else "")


def _top(findings: Sequence[FindingTotal], verdict: Verdict) -> str:
    telling = _telling(findings, verdict)
    shown = [
        f"{total.finding.title.replace('`', '')} ({_count(total, verdict)})"
        for total in telling[:_TOP_FINDINGS]
    ]
    if more := len(telling[_TOP_FINDINGS:]):
        shown.append(f"and {more:,} more")
    return "; ".join(shown) or "-"


def _top_with_themes(findings: Sequence[FindingTotal], verdict: Verdict) -> str:
    top = _top(findings, verdict)
    themes = [theme_line(theme) for theme in verdict.themes[:_TOP_FINDINGS]]
    return "; ".join([top] * (top != "-") + themes) or "-"


def _report(candidate: CandidateResult) -> Report:
    return Report(
        candidate.verdict, candidate.findings, candidate.suggestions, changed=candidate.changed
    )


def _with_example_ids(candidate: CandidateResult) -> CandidateResult:
    """For a person, who can open an example by its id and a capture by none."""
    ids, verdict = defaultdict(list, candidate.examples), candidate.verdict
    review = [replace(item, examples=ids[item.key]) for item in verdict.review]
    themes = [replace(theme, examples=ids[theme.key]) for theme in verdict.themes]
    return replace(
        candidate,
        verdict=replace(verdict, review=review, themes=themes),
        findings=[replace(each, examples=ids[each.finding.key]) for each in candidate.findings],
    )


def show(result: BacktestResult, form: Format) -> None:
    if form is Format.table:
        _terminal(result)
    else:
        write_out({"json": _json, "markdown": _markdown, "junit": _junit}[form](result))


def _terminal(result: BacktestResult) -> None:
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)

    def table(columns: Row, lines: Iterator[Row]) -> None:
        shown = plain_table(columns, _NUMBERS)
        for row in lines:
            shown.add_row(*(Text(encodable(printable(c)), _COLOURS.get(c, "")) for c in row))
        console.print(shown)

    say(f"Backtest against {result.reference}", "bold")
    say()
    table(COLUMNS, rows(result))
    for each in result.candidates:
        verdict = each.verdict
        say()
        say(f"{label(each)}: {verdict.verdict}: {verdict.reason}", _COLOURS[verdict.verdict])
        if verdict.next_step:
            say(f"  {verdict.next_step}.")
        for total in _telling(each.findings, verdict)[:_LISTED_FINDINGS]:
            key = total.finding.key
            say(f"  {key} ({_count(total, verdict)}){_ids(each, key)}", "dim")
        for theme in verdict.themes:
            say(f"  {theme.key}: {theme_line(theme)}{_ids(each, theme.key)}", "dim")
        for change in what_changed(_report(each)) if each.changed and each.changed.changes else ():
            say(f"  changed: {change}", "dim")
        for suggestion in each.suggestions:
            say(f"  noisy for the control too; under tools, consider {suggestion.line}", "dim")
        for line in filter(None, account_lines(_with_example_ids(each).verdict)):
            say(f"  {line}")
        if each.groups:
            table(GROUP_COLUMNS, group_rows(each))
    say()
    for note in (*result.notes, LEGEND):
        say(note, "dim")
    if any(each.examples for each in result.candidates):
        say("`shadowlane show ID` opens an example.", "dim")


def _ids(candidate: CandidateResult, key: str) -> str:
    ids = candidate.examples.get(key, [])[:3]
    return f"; examples: {' '.join(ids)}" if ids else ""


def _json(result: BacktestResult) -> str:
    def flat(candidate: CandidateResult) -> Json:
        as_check = json.loads(rendered(_report(candidate), Format.json))
        more = candidate.to_dict() | {"off_tape_share": candidate.off_tape_share}
        del more["changed"]  # it is there as `changes`
        return as_check | {key: value for key, value in more.items() if key not in as_check}

    candidates = [flat(each) for each in result.candidates]
    return json.dumps(result.to_dict() | {"candidates": candidates}, indent=2)


def _markdown(result: BacktestResult) -> str:
    text = markdown_text

    def table(columns: Row, lines: Iterator[Row]) -> list[str]:
        return ["", *markdown_table(columns, (tuple(map(text, row)) for row in lines)), ""]

    lines = [f"### Shadowlane backtest against {text(result.reference)}"]
    lines += table(COLUMNS, rows(result))
    for each in result.candidates:
        verdict = each.verdict
        lines += [f"**{text(label(each))}: {verdict.verdict}**: {text(verdict.reason)}"]
        lines += table(GROUP_COLUMNS, group_rows(each)) if each.groups else [""]
        details = rendered(_report(_with_example_ids(each)), Format.markdown).split("\n")[
            4:
        ]  # after its headline
        lines += ["<details><summary>Checks and findings</summary>", "", *details]
        lines += ["", "</details>", ""]
    return "\n".join(lines + [f"- {text(note)}" for note in (*result.notes, LEGEND)])


def _junit(result: BacktestResult) -> str:
    """A suite for each candidate."""
    root = ElementTree.Element("testsuites")
    for each, row in zip(result.candidates, rows(result), strict=True):
        lines = [(COLUMNS, row), *((GROUP_COLUMNS, group) for group in group_rows(each))]
        figures = [", ".join(map(": ".join, zip(*line, strict=True))) for line in lines]
        report = replace(_report(_with_example_ids(each)), notes=[*figures, *result.notes])
        (suite,) = ElementTree.fromstring(rendered(report, Format.junit))
        name = printable(label(each))
        suite.set("name", f"shadowlane backtest: {name}")
        for case in suite:
            case.set("classname", f"{case.get('classname')}.{name}")
        root.append(suite)
    for total in ("tests", "failures", "errors"):
        root.set(total, str(sum(int(suite.get(total, 0)) for suite in root)))
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode")


def view_of(result: BacktestResult) -> dict[str, Json]:
    """What `backtest_views.html` shows."""
    return {
        "result": result,
        "columns": COLUMNS,
        "rows": list(rows(result)),
        "group_columns": GROUP_COLUMNS,
        "groups": [list(group_rows(each)) for each in result.candidates],
        "numbers": _NUMBERS,
        "legend": LEGEND,
        "checks": _checks_across(result),
        "findings": _findings_across(result),
    }


def _checks_across(result: BacktestResult) -> dict[str, list[Check | None]]:
    """By name, each candidate's, for the checks that measured any of them against a limit."""
    own = [{c.name: c for c in each.verdict.checks} for each in result.candidates]
    names = (name for checks in own for name, check in checks.items() if check.verdict != "n/a")
    return {name: [checks.get(name) for checks in own] for name in names}


def _findings_across(result: BacktestResult) -> dict[str, list[FindingTotal | None]]:
    """By title, each candidate's count of every finding that stands out for any of them."""
    own = [{total.finding.key: total for total in each.findings} for each in result.candidates]
    return {
        total.finding.title: [totals.get(total.finding.key) for totals in own]
        for each in result.candidates
        for total in _telling(each.findings, each.verdict)[:_LISTED_FINDINGS]
    }


@dataclass(frozen=True)
class _ReportLinks:
    """Where one candidate's views point, in a file."""

    shown: Mapping[str, StoredComparison]

    def finding(self, key: str) -> None:
        return None

    def comparison(self, id: str) -> str | None:
        stored = self.shown.get(id)
        return f"#{anchor('comparison', stored.comparison.id)}" if stored else None


def write_html(
    path: Path, result: BacktestResult, examples: Sequence[Mapping[str, Example]]
) -> None:
    """`examples` has each candidate's, by the capture's id."""
    from shadowlane.console.files import MAX_COMPARISON_BYTES, render_file

    shown: list[dict[str, StoredComparison]] = []
    for number, own in enumerate(examples, 1):
        room = MAX_COMPARISON_BYTES // len(examples) // 4  # a view is larger than its record
        shown.append({})
        for name, example in own.items():
            each = next(one.as_stored() for one in example.exchanges if one.id == name)
            if each and (room := room - len(each.to_json())) >= 0:
                # Candidates share captures, and a view's anchor comes from its id.
                comparison = replace(each.comparison, id=f"{number}-{name}")
                shown[-1][name] = replace(each, comparison=comparison)
    links = FileLinks(set(), {each.comparison.id for one in shown for each in one.values()})
    own_links = [_ReportLinks(each) for each in shown]
    page = render_file(
        "backtest_report", view=view_of(result), examples=shown, links=links, own_links=own_links
    )
    try:
        private_file(path).write_text(page, "utf-8", "replace")
    except OSError as error:
        raise ShadowlaneError(f"cannot write the report to {path}: {error.strerror}") from None
