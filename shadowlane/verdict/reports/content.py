"""What the report says, in words that every form shares."""

from collections import defaultdict

from diffing import Check, FindingTotal, ReviewItem, Theme, Verdict, percent
from shadowlane.verdict.reports import Report

CHECK_COLUMNS = ("check", "verdict", "excess", "range", "limit", "n")
FINDING_COLUMNS = ("finding", "candidate", "control", "example")
THEME_COLUMNS = ("how the answers changed", "candidate", "control", "example")
SUGGESTION_LEAD = "These fields differ as often for the control. If they do not matter, set:"
TAINTED = (
    "after a write, a shadow run read real data that lacks its own writes, so what differs from "
    "there on may not be the candidate's doing"
)
_MOST_FINDINGS = 6
_MOST_CHANGES = 12
_MOST_ITEMS = 30
_MOST_DETAIL_LINES = 12
NO_LIMIT = "no limit"
CHANGES_LEAD = "What changed in the model requests:"


def printable(text: str) -> str:
    """Escape codes, line breaks and direction marks in users' text are shown, not obeyed."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def word(verdict: Verdict) -> str:
    """Where the version stands. A `pass` that a script may act on is always called so."""
    is_plain = verdict.verdict == "pass" or not verdict.standing
    return verdict.verdict if is_plain else verdict.standing.replace("_", " ")


def check_word(check: Check) -> str:
    return NO_LIMIT if check.limit is None else "held" if check.held else check.verdict


def cause(verdict: Verdict) -> str:
    """The reason, less a count of conversations that the next step has already given."""
    is_in_step = verdict.needed and f"{verdict.needed:,} more" in verdict.next_step
    return verdict.waiting_for[0] if is_in_step and verdict.waiting_for else verdict.reason


def headlines(verdict: Verdict) -> tuple[str, str]:
    """The line beside the verdict, and the one below it. A verdict may have no next step."""
    reason, step = printable(cause(verdict)), printable(verdict.next_step)
    if step and verdict.verdict == "wait":
        return f"{step}.", f"Why: {reason}."
    return reason, step and f"{step}."


def summary(verdict: Verdict) -> str:
    parts = [f"{verdict.compared:,} compared"]
    if verdict.conversations != verdict.compared:
        parts.append(f"{verdict.conversations:,} conversations counted")
    if verdict.coverage is not None and verdict.coverage < 1:
        parts.append(f"{verdict.coverage:.1%} coverage")
    if verdict.tainted_share:
        parts.append(f"{percent(verdict.tainted_share)} tainted")
    if not verdict.has_control:
        parts.append("no control")
    if verdict.better:
        parts.append("shown to be better")
    versions = f"{verdict.candidate or 'the candidate'} against {verdict.primary or 'the primary'}"
    return printable(f"{versions}: {', '.join(parts)}")


def figure(check: Check, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}x" if check.unit == "ratio" else f"{round(value, 3) + 0.0:.1%}"


def check_rows(verdict: Verdict) -> list[tuple[str, ...]]:
    return [
        (
            check.name,
            check_word(check),
            figure(check, check.estimate),
            f"{figure(check, check.low)} to {figure(check, check.high)}" if check.n else "-",
            figure(check, check.limit),
            f"{check.n:,}",
        )
        for check in verdict.checks
        if check.verdict != "n/a" or check.estimate is not None
    ]


def top_findings(report: Report) -> list[FindingTotal]:
    return report.findings[:_MOST_FINDINGS]


def finding_row(total: FindingTotal, verdict: Verdict) -> tuple[str, ...]:
    accepted = " (accepted)" if total.finding.key in verdict.accepted else ""
    return (
        printable(total.finding.title) + accepted,
        f"{total.candidate:,}",
        f"{total.control:,}" if verdict.has_control else "-",
        printable(total.examples[0]) if total.examples else "-",
    )


def item_lines(item: ReviewItem, whole: bool = False) -> list[str]:
    """Its title and key, and then what a person needs in order to act on it."""
    detail = item.detail.splitlines()
    if not whole and (hidden := len(detail[_MOST_DETAIL_LINES:])):
        detail[_MOST_DETAIL_LINES:] = [f"{hidden:,} more lines are in --format json."]
    lines = [f"{item.title.replace('`', '')} ({item.key})", *detail]
    if item.candidate is not None and item.control is not None:
        lines.append(f"Candidate {percent(item.candidate)}, control {percent(item.control)}.")
    if item.examples:
        lines.append(f"Examples: {', '.join(item.examples)}")
    return [printable(line) for line in (*lines, f"{item.action.removesuffix('.')}.")]


def account(verdict: Verdict) -> list[tuple[str, list[list[str]]]]:
    """The review, and the grounds of a pass: each a heading, and entries of one or more lines."""
    items = [item_lines(item) for item in verdict.review[:_MOST_ITEMS]]
    if hidden := len(verdict.review[_MOST_ITEMS:]):
        items.append([f"{hidden:,} more are in --format json."])
    sections = [("A pass waits for a person to review:", items)]
    if verdict.verdict == "pass":
        sections += [
            ("The pass rests on:", [[printable(line)] for line in verdict.rests_on]),
            ("Shadowlane could not see:", [[printable(line)] for line in verdict.unseen]),
        ]
    return [section for section in sections if section[1]]


def account_lines(verdict: Verdict) -> list[str]:
    lines = []
    for heading, entries in account(verdict):
        lines += ["", heading]
        for first, *rest in entries:
            lines += [f"- {first}", *(f"    {line}" for line in rest)]
    return lines


def theme_row(theme: Theme) -> tuple[str, ...]:
    return (
        printable(theme.title),
        percent(theme.candidate),
        "-" if theme.control is None else percent(theme.control),
        printable(theme.examples[0]) if theme.examples else "-",
    )


def remarks(report: Report) -> list[str]:
    verdict = report.verdict
    lines = []
    if (hidden := len(report.findings) - _MOST_FINDINGS) > 0:
        lines.append(f"{hidden:,} more findings are in --format json.")
    lines += [f"{each.key}: {' '.join(each.summary)}" for each in report.explanations]
    unmeasured = defaultdict(list)
    for check in verdict.checks:
        if check.verdict == "n/a" and check.limit is not None:
            unmeasured[check.reason].append(check.name)
    lines += [f"n/a: {', '.join(names)}: {reason}." for reason, names in unmeasured.items()]
    lines += [
        f"Also failed: {check.name}: {check.reason}."
        for check in verdict.checks
        if check.verdict == "fail" and check.reason != verdict.reason
    ]
    # The table already shows which checks only need more traffic.
    in_table = {c.reason for c in verdict.checks if c.reason.endswith(f" ({c.name})")}
    listed = tuple(f" accept {item.key}" for item in verdict.review)
    others = (why for why in verdict.waiting_for[1:] if not why.endswith(listed))
    lines += [f"Also waiting: {why}." for why in others if why not in in_table]
    if verdict.tainted_share:
        lines.append(f"Tainted: {TAINTED}.")
    notes = [f"{note[0].upper()}{note[1:]}." for note in verdict.notes]
    return [printable(line) for line in lines + notes + report.notes]


def what_changed(report: Report) -> list[str]:
    changes = report.changed.changes if report.changed else []
    lines = [each.text for each in changes[:_MOST_CHANGES]]
    if hidden := len(changes[_MOST_CHANGES:]):
        lines.append(f"{hidden:,} more changes are in --format json.")
    if report.changed and report.changed.note:
        lines.append(report.changed.note)
    return [printable(line) for line in lines]


def suggested_config(report: Report) -> list[str]:
    return ["tools:", *(f"  {printable(suggestion.line)}" for suggestion in report.suggestions)]
