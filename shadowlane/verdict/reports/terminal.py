import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from shadowlane.verdict.reports import Report, content

_COLOURS = {"pass": "green", "fail": "red", "wait": "yellow", "held": "yellow"}
_GOOD_NEWS = ("rolled out", "shipped")
_PIPED_WIDTH = 200  # a log has no width, and a folded key cannot be copied


def show(report: Report) -> None:
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    console = Console(width=width, markup=False, highlight=False, emoji=False)

    def say(line: str, style: str = "") -> None:
        console.print(Text(encodable(line), style), soft_wrap=True)

    verdict = report.verdict
    first, second = content.headlines(verdict)
    colour = "green" if content.word(verdict) in _GOOD_NEWS else _COLOURS[verdict.verdict]
    say(f"{content.word(verdict).upper()}: {first}", f"bold {colour}")
    if second:
        say(second)
    say(content.summary(verdict) + "\n", "dim")
    checks = plain_table(content.CHECK_COLUMNS, numbers=("excess", "range", "limit", "n"))
    for row in content.check_rows(verdict):
        style = "dim" if row[1] == content.NO_LIMIT else ""
        checks.add_row(*(Text(encodable(cell), _COLOURS.get(cell, style)) for cell in row))
    console.print(checks)
    if totals := content.top_findings(report):
        findings = plain_table(content.FINDING_COLUMNS, numbers=("candidate", "control", "example"))
        for total in totals:
            style = "bold" if total.finding.write and total.excess > 0 else ""
            title, *cells = (Text(encodable(c), style) for c in content.finding_row(total, verdict))
            key = encodable(content.printable(total.finding.key))
            findings.add_row(Text.assemble(title, (f"\n  {key}", "dim")), *cells)
        console.print()
        console.print(findings)
    if account := content.account_lines(verdict):
        say("\n".join(account))
    if verdict.themes:
        themes = plain_table(content.THEME_COLUMNS, numbers=("candidate", "control", "example"))
        for theme in verdict.themes:
            title, *cells = (Text(encodable(cell)) for cell in content.theme_row(theme))
            themes.add_row(Text.assemble(title, (f"\n  {theme.key}", "dim")), *cells)
        console.print()
        console.print(themes)
    if changes := content.what_changed(report):
        say("\n  ".join([f"\n{content.CHANGES_LEAD}", *changes]))
    if report.suggestions:
        say("\n".join(["", content.SUGGESTION_LEAD, *content.suggested_config(report)]))
    if remarks := content.remarks(report):
        say("\n".join(["", *remarks]))


def plain_table(columns: tuple[str, ...], numbers: tuple[str, ...]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="underline")
    for name in columns:
        table.add_column(name, justify="right" if name in numbers else "left", overflow="fold")
    return table


def encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
