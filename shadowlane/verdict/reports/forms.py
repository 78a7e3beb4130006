"""The pieces of a report's forms, for one that holds several verdicts."""

import sys

from shadowlane.verdict.reports import Format, Report, _json, _junit, _markdown

markdown_text = _markdown._text
markdown_table = _markdown._table


def rendered(report: Report, form: Format) -> str:
    render = {Format.json: _json, Format.markdown: _markdown.render, Format.junit: _junit.render}
    return render[form](report)


def write_out(text: str) -> None:
    """Files and programs expect UTF-8, whatever the terminal's encoding is."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="replace") + b"\n")
    sys.stdout.flush()
