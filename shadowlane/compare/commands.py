import gc
from pathlib import Path
from typing import Annotated

import typer

from shadowlane.cli.options import HtmlOption
from shadowlane.review.labels.commands import LabelFlag, LabelsOption, NoJudge
from shadowlane.verdict.reports import FormatOption, JsonOption, chosen_format, show


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Decide")(compare)


def compare(
    primary: Annotated[Path, typer.Argument(help="The primary's runs: a file or a folder.")],
    candidate: Annotated[Path, typer.Argument(help="The candidate's, on the same requests.")],
    control: Annotated[
        Path | None, typer.Option(help="A second set by the primary's version, to measure noise.")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            "--config", "-c", help="Needs only `tools`. Without it every tool is a write."
        ),
    ] = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A finding that is intended. May be repeated."),
    ] = None,
    pair_by: Annotated[
        str | None,
        typer.Option(
            metavar="FIELD",
            help="Pair runs by this field, or by `first-message`. Default: a shared id.",
        ),
    ] = None,
    label: LabelFlag = False,
    labels: LabelsOption = None,
    no_judge: NoJudge = False,
    form: FormatOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Run the diff and the gate on files. Status: 0 pass, 1 fail, 3 wait, 2 bad input."""
    from diffing import with_bounds
    from shadowlane.compare._config import load_judge, load_settings
    from shadowlane.compare._evaluate import compare_files, report_on
    from shadowlane.compare._review import FileReview
    from shadowlane.review.labels.offline import LabelsFile
    from shadowlane.transcripts import paired, read_runs

    form = chosen_format(form, as_json)
    policy = load_settings(config)
    judge, file = None if no_judge else load_judge(config), LabelsFile.given(labels, label)
    # All that is read stays in use, so the collector would only walk it again and again.
    gc.disable()
    try:
        paths = [path for path in (primary, candidate, control) if path]
        ours, theirs, *usual = paired([read_runs(path, policy) for path in paths], pair_by)
        files = ours, theirs, usual[0] if usual else None
        evidence = compare_files(*files, policy)
        is_reviewed = judge or label or labels
        review = FileReview(ours, theirs, policy, judge, file, label) if is_reviewed else None
        report = report_on(evidence, *files, policy, with_bounds(accept or ()), review)
    finally:
        gc.enable()
    if html is not None:  # first, since a reader such as `head` may close the pipe
        from shadowlane.console import write_report

        comparisons = [each.comparison for each in evidence]
        sides = {"primary": ours.runs, "candidate": theirs.runs}
        said = {
            each.id: {side: runs[each.id].user_messages for side, runs in sides.items()}
            for each in comparisons
        }
        write_report(html, report, comparisons, policy.redactor(), said)
    show(report, form)
    raise typer.Exit(report.verdict.exit_status)
