"""A verdict and its findings, for a terminal, a script, a pull request or a CI server."""

import enum
import json
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

import typer

from shadow_core import ConfigError
from shadow_core.record import Json

if TYPE_CHECKING:
    from diffing import FindingTotal, Suggestion, Verdict
    from shadowlane.verdict.causes import Explanation, WhatChanged


class Format(enum.StrEnum):
    table = "table"
    json = "json"
    markdown = "markdown"
    junit = "junit"


FormatOption = Annotated[
    Format | None,
    typer.Option("--format", case_sensitive=False, help="The report's form; a table by default."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="The same as --format json.")]


@dataclass(frozen=True, slots=True)
class Report:
    verdict: "Verdict"
    findings: "list[FindingTotal]" = field(default_factory=list)  # ranked
    suggestions: "list[Suggestion]" = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    json_only: dict[str, Json] = field(default_factory=dict)
    accepted: dict[str, Json] = field(default_factory=dict)  # by key: `by`, `at` and `note`
    changed: "WhatChanged | None" = None
    explanations: "list[Explanation]" = field(default_factory=list)


def chosen_format(form: Format | None, as_json: bool) -> Format:
    if as_json and form not in (None, Format.json):
        raise ConfigError(f"--json and --format {form} disagree: give one of them")
    return Format.json if as_json else form or Format.table


def show(report: Report, form: Format) -> None:
    """Write the report to standard output."""
    from shadowlane.verdict.reports import _junit, _markdown, terminal

    if form is Format.table:
        terminal.show(report)
        return
    render = {Format.json: _json, Format.markdown: _markdown.render, Format.junit: _junit.render}
    # These go to files and programs, which expect UTF-8 whatever the terminal's encoding is.
    sys.stdout.flush()
    sys.stdout.buffer.write(render[form](report).encode(errors="replace") + b"\n")
    sys.stdout.flush()


def _json(report: Report) -> str:
    findings = [
        total.finding.to_dict()
        | {"candidate": total.candidate, "control": total.control, "examples": total.examples}
        for total in report.findings
    ]
    suggestions = [suggestion.to_dict() for suggestion in report.suggestions]
    more: dict[str, Json] = {
        "findings": findings,
        "suggestions": suggestions,
        "notes": report.notes,
    }
    more["changes"] = [each.to_dict() for each in report.changed.changes] if report.changed else []
    more["explanations"] = [each.to_dict() for each in report.explanations]
    return json.dumps(report.verdict.to_dict() | more | report.json_only, indent=2)
