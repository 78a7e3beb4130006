import re
from collections.abc import Iterable

from shadowlane.verdict.reports import Report, content

_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<!\w)_|_(?!\w)")
# A forge turns these into mentions and links even when they are escaped.
_AUTOLINK = re.compile(r"(?<=@)(?=\w)|(?<=:)(?=//)|(?<=www)(?=\.)|(?<=#)(?=\d)")
_NAME = re.compile(r"(`[\w.*$~-]+`)")


def render(report: Report) -> str:
    verdict = report.verdict
    first, second = (_text(line.replace("`", "")) for line in content.headlines(verdict))
    lines = [
        f"### Shadowlane: {content.word(verdict)}",
        "",
        f"**{first}**" + (second and f"<br>{second}"),
        "",
        _text(content.summary(verdict)),
        "",
    ]
    checks = [
        (_text(name), f"**{result}**" if result == "fail" else result, *figures)
        for name, result, *figures in content.check_rows(verdict)
    ]
    lines += _table(content.CHECK_COLUMNS, checks)
    if totals := content.top_findings(report):
        findings = []
        for total in totals:
            title, *cells = content.finding_row(total, verdict)
            findings.append((_title(title), *map(_text, cells), _text(total.finding.key)))
        lines += ["", *_table((*content.FINDING_COLUMNS, "key"), findings)]
    for heading, entries in content.account(verdict):
        lines += ["", heading, ""]
        lines += ["+ " + "<br>".join(map(_text, entry)) for entry in entries]
    if verdict.themes:
        themes = [tuple(map(_text, (*content.theme_row(t), t.key))) for t in verdict.themes]
        lines += ["", *_table((*content.THEME_COLUMNS, "key"), themes)]
    if changes := content.what_changed(report):
        lines += ["", content.CHANGES_LEAD, "", *(f"* {_text(each)}" for each in changes)]
    if report.suggestions:
        # Indented code has no fence that its content could close.
        config = [f"    {line}" for line in content.suggested_config(report)]
        lines += ["", content.SUGGESTION_LEAD, "", *config]
    if remarks := content.remarks(report):
        lines += ["", *(f"- {_text(remark)}" for remark in remarks)]
    return "\n".join(lines)


def _table(columns: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (columns, ("---",) * len(columns), *rows)]


def _title(title: str) -> str:
    return "".join(part if _NAME.fullmatch(part) else _text(part) for part in _NAME.split(title))


def _text(text: str) -> str:
    return _AUTOLINK.sub("&#8203;", _MARKUP.sub(r"\\\g<0>", content.printable(text)))
