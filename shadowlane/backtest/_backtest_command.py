import asyncio
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shadowlane.cli.options import DEFAULT_CONFIG, ConfigFile, HtmlOption, HubUrl
from shadowlane.review.labels.commands import LabelFlag, LabelsOption, NoJudge
from shadowlane.verdict.reports import Format, FormatOption, JsonOption, chosen_format

if TYPE_CHECKING:
    from shadowlane.backtest.candidates import CandidateFlags
    from shadowlane.backtest.results import BacktestResult
    from shadowlane.backtest.run import Backtest
    from shadowlane.config import Config

INTERRUPTED_STATUS = 130

Since = Annotated[str | None, typer.Option(metavar="WHEN", help="As in 7d, or 2026-03-01T12:00.")]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help="Where the window ends.")]


def _option(name: str, metavar: str, help: str, panel: str = "Candidates") -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=panel)


Texts = list[str] | None
Paths = list[Path] | None


def backtest(
    more: Annotated[Texts, typer.Argument(metavar="[URL]...", help="More candidates.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    candidate: Annotated[
        Texts, _option("--candidate", "URL", "A shadow agent, or a name in backtest.candidates.")
    ] = None,
    folder: Annotated[Paths, _option("--folder", "DIR", "Start one from this folder.")] = None,
    ref: Annotated[Texts, _option("--ref", "REF", "Start one from this git ref.")] = None,
    command: Annotated[
        str | None, _option("--command", "TEXT", "How to start them, with {port} in it.")
    ] = None,
    model: Annotated[Texts, _option("--model", "NAME", "In model mode: a model.")] = None,
    prompt: Annotated[Paths, _option("--prompt", "FILE", "In model mode: a system prompt.")] = None,
    parameters: Annotated[
        Texts, _option("--parameters", "JSON", "In model mode: fields of the request.")
    ] = None,
    control: Annotated[
        str | None, _option("--control", "URL", "Today's version, in place of the config's.")
    ] = None,
    control_ref: Annotated[
        str | None, _option("--control-ref", "REF", "Start the control from this git ref.")
    ] = None,
    since: Since = None,
    until: Until = None,
    files: Annotated[
        Paths, _option("--from", "FILE", "A frozen window, or in model mode traces.", "Options")
    ] = None,
    seed: Annotated[int, typer.Option(help="Of the conversations' order.")] = 0,
    budget: Annotated[
        str | None, typer.Option(metavar="AMOUNT", help="Tokens, as in 2M, or dollars: 5usd.")
    ] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Replay nothing.")] = False,
    whole_window: Annotated[bool, typer.Option("--all", help="Go on past a verdict.")] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Use no replay of an earlier backtest.")
    ] = False,
    trials: Annotated[
        int | None, typer.Option(min=1, max=32, help="Replays of each capture, on each side.")
    ] = None,
    concurrency: Annotated[int | None, typer.Option(min=1, help="Captures at once.")] = None,
    by: Annotated[
        Texts, _option("--by", "FIELD", "path, header:NAME, query:NAME or json:PATH.", "Options")
    ] = None,
    accept: Annotated[
        Texts, _option("--accept", "KEY", "A finding that is meant.", "Options")
    ] = None,
    label: LabelFlag = False,
    labels: LabelsOption = None,
    cases: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write pairs labelled worse as cases.")
    ] = None,
    no_judge: NoJudge = False,
    form: FormatOption = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
    report: Annotated[bool, typer.Option("--report", help="Send it to the console.")] = False,
    hub: HubUrl = None,
) -> None:
    """Judge candidates on the archive. Status: 0 if one passes, else 3 if one waits, else 1."""
    from diffing import with_bounds
    from shadow_core import ConfigError
    from shadowlane.backtest import reports, session
    from shadowlane.backtest._groups import GroupField
    from shadowlane.backtest._progress import estimate_line, run_with_progress, tell
    from shadowlane.backtest._sending import check_hub, send
    from shadowlane.backtest.candidates import CandidateFlags
    from shadowlane.backtest.config import parse_budget
    from shadowlane.backtest.kept import labels_path
    from shadowlane.backtest.run import INTERRUPTED, Backtest, BacktestOptions
    from shadowlane.cli.hub_client import HubClient
    from shadowlane.examples.files import ExampleFiles
    from shadowlane.logs import configure_logging
    from shadowlane.review.labels.offline import LabelsFile
    from shadowlane.verdict.reports.forms import write_out

    os.environ.setdefault("SHADOWLANE_LOG_LEVEL", "error")  # the report names what went wrong
    configure_logging("backtest")
    form, span = chosen_format(form, as_json), session.parse_window(since, until)
    if html and not html.resolve().parent.is_dir():  # before anything is spent
        raise ConfigError(f"--html: the folder {html.parent} does not exist")
    named = [*(candidate or ()), *(more or ())]
    flags = CandidateFlags(
        named, folder or (), ref or (), model or (), prompt or (), parameters or (), command
    )
    settings = _config(config, files or [], flags, control, not no_judge)
    if trials:
        worker = settings.worker.model_copy(update={"trials": trials})
        settings = settings.model_copy(update={"worker": worker})
    if cases and settings.kind != "agent":
        raise ConfigError("--cases: cases run on an agent, and this config shadows a bare model")
    contenders = flags.contenders(settings)
    settings = flags.with_control(settings, control, control_ref)
    try:
        limit = settings.backtest.budget if budget is None else parse_budget(budget)
    except ValueError as error:
        raise ConfigError(f"--budget: {error}") from None
    groups = [GroupField(each, settings) for each in dict.fromkeys(by or ())]
    at_once = concurrency or settings.backtest.concurrency
    file = LabelsFile.given(labels, label) if labels else LabelsFile(labels_path(settings))
    # Labels may vouch for what would fail at once, and the pass then needs the rest of the window.
    whole_window = whole_window or label
    options = BacktestOptions(
        limit, at_once, whole_window, fresh, groups, with_bounds(accept or ()), file
    )
    if client := HubClient(hub, config) if report and not estimate else None:
        check_hub(client, settings.name)

    async def run(test: Backtest) -> "BacktestResult | None":
        async with test.connected():
            if estimate:
                figures = {"estimate": test.estimate().to_dict(), "window": facts.to_dict()}
                as_text = estimate_line(test, limit)
                write_out(json.dumps(figures, indent=2) if form is Format.json else as_text)
                return None
            tell(estimate_line(test, limit))
            return await run_with_progress(test)

    try:
        with session.opened(settings, files or (), *span, seed) as traffic:
            facts = traffic.window.facts
            for problem in facts.problems:
                tell(f"warning: not read: {problem}")
            with session.running(settings, contenders, traffic) as (settings, contenders):
                test = Backtest(settings, traffic, contenders, options)
                if (result := asyncio.run(run(test))) is None:
                    return
            has_ended = result.stopped != INTERRUPTED
            if label and not report and has_ended:
                test.label(result)
            examples = test.examples(result)
            every = [example for each in examples for example in each.values()]
            ExampleFiles(settings).keep(reversed(every))  # the first is the last to make room
            try:
                reports.show(result, form)
            finally:  # a reader that closes the pipe, as `head` does, must not cost the results
                if html:
                    reports.write_html(html, result, examples)
                if cases:
                    _write_cases(test, settings, cases)
                if client and has_ended:
                    page = send(result, reversed(every), test.standings if label else (), client)
                    tell(f"Sent to {page}")
                if has_ended:
                    traffic.uses.add(facts, len(contenders))
                test.delivered()
    except (KeyboardInterrupt, asyncio.CancelledError):
        tell(INTERRUPTED)
        raise typer.Exit(INTERRUPTED_STATUS) from None
    if result.stopped == INTERRUPTED:
        raise typer.Exit(INTERRUPTED_STATUS)
    raise typer.Exit(result.exit_status)


def _write_cases(test: "Backtest", settings: "Config", folder: Path) -> None:
    from shadowlane.backtest._progress import tell
    from shadowlane.cases.writing import cases_of, write_cases

    found = cases_of((pair for each in test.standings for pair in each.sitting.worse()), settings)
    write_cases(*found, folder, False, lambda line, _: tell(line), "delete it to replace it")


def _config(
    path: Path, files: list[Path], flags: "CandidateFlags", control: str | None, with_judge: bool
) -> "Config":
    """A file needs no config: the gate then has its default limits."""
    from shadow_core import ConfigError
    from shadowlane.backtest.candidates import checked
    from shadowlane.backtest.session import are_traces, offline_config
    from shadowlane.config import Config

    if not files or path != DEFAULT_CONFIG or path.exists():
        return offline_config(path, with_judge)
    if not are_traces(files):
        # An agent's primary is never asked in a backtest.
        return Config(name="backtest", primary=checked("primary", url="http://primary.invalid"))
    if not flags.candidates:
        raise ConfigError("name the model's API with --candidate URL, or write a config")
    primary = checked("--control" if control else "--candidate", url=control or flags.candidates[0])
    return Config(name="backtest", kind="model", primary=primary, control=None)
