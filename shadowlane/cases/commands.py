from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from shadow_core.errors import ConfigError
from shadowlane.cli.options import DEFAULT_CONFIG, EarlierPair, HubUrl, JsonFlag


def register(app: typer.Typer) -> None:
    cases = typer.Typer(help="Turn comparisons into regression cases, and run them.")
    cases.command()(export)
    cases.command(no_args_is_help=True)(run)
    app.add_typer(cases, name="cases", no_args_is_help=True, rich_help_panel="Test")


def export(
    comparisons: Annotated[list[str] | None, typer.Argument(help="Comparisons' ids.")] = None,
    finding: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="Export this finding's examples. May be repeated."),
    ] = None,
    worse: Annotated[bool, typer.Option("--worse", help="Those that were labelled worse.")] = False,
    to: Annotated[Path, typer.Option(help="The folder for the files.")] = Path("cases"),
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
    pair: EarlierPair = None,
    hub: HubUrl = None,
) -> None:
    """Write comparisons as case files. Status 1 if one was left out."""
    from shadowlane.cases._export import CaseFile
    from shadowlane.cases.writing import write_cases
    from shadowlane.cli.hub_client import HubClient
    from shadowlane.cli.printing import say

    wanted = [{"comparison": id} for id in comparisons or ()]
    wanted += [{"finding": key} for key in finding or ()]
    wanted += [{"label": "worse"}] * worse
    if not wanted:
        raise ConfigError("name a comparison, or --finding KEY: `shadowlane check` lists both")
    client, complete = HubClient(hub), True
    for exported in [client.get("/v1/cases", pair=pair, **query) for query in wanted]:
        files = [*map(CaseFile.from_dict, exported["files"])]
        complete &= write_cases(files, exported["skipped"], to, force, say)
    raise typer.Exit(0 if complete else 1)


def run(
    paths: Annotated[list[Path], typer.Argument(help="Case files, or folders or zips of them.")],
    agent: Annotated[
        str, typer.Option(help="A shadow agent's URL, or the config's `candidate` or `control`.")
    ] = "candidate",
    config: Annotated[
        Path | None,
        typer.Option(
            "--config", "-c", envvar="SHADOWLANE_CONFIG", help="Default: ./shadowlane.yaml, if any."
        ),
    ] = None,
    trials: Annotated[int, typer.Option("--trials", "-n", min=1, help="Of each case.")] = 3,
    category: Annotated[
        list[str] | None, typer.Option(help="Only this category. May be repeated.")
    ] = None,
    header: Annotated[
        list[str] | None,
        typer.Option("--header", "-H", help="'Name: value', set on each request. May be repeated."),
    ] = None,
    fault: Annotated[
        list[str] | None,
        typer.Option(help="A drill, such as get_order:429 or refund:timeout@1. May be repeated."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides which calls get a fault.")] = 0,
    min_pass_rate: Annotated[
        str, typer.Option(help="The share of its trials that each case must pass.")
    ] = "100%",
    baseline: Annotated[
        Path | None, typer.Option(help="Hold the cases that it lists to their pass rates there.")
    ] = None,
    threshold: Annotated[
        str, typer.Option(help="How far a category may fall below the baseline.")
    ] = "5%",
    save_baseline: Annotated[Path | None, typer.Option(help="Save the results here.")] = None,
    runs: Annotated[
        Path | None, typer.Option(help="Save every run here, for `shadowlane compare`.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, help="Trials at once.")] = 4,
    report: Annotated[
        bool, typer.Option("--report", help="Send the results and examples to the console.")
    ] = False,
    hub: HubUrl = None,
    as_json: JsonFlag = False,
) -> None:
    """Replay cases on a shadow agent, with no live read. Status: 0 pass, 1 fail, 2 bad input."""
    from diffing.cases.summary import decide_cases
    from shadow_core.cases.files import load_cases
    from shadow_core.config.faults import FaultConfig
    from shadow_core.text import write_text
    from shadowlane.cases import _run
    from shadowlane.cases._report import show_summary
    from shadowlane.cli.hub_client import HubClient

    cases = load_cases(paths)
    known = {case.category for case in cases}
    if unknown := set(category or ()) - known:
        raise ConfigError(f"--category: no case has {min(unknown)!r}; they have {sorted(known)}")
    cases = [case for case in cases if not category or case.category in category]
    least = _run.share("--min-pass-rate", min_pass_rate)
    fall = _run.share("--threshold", threshold)
    faults = [_run.option("--fault", FaultConfig, each).fault() for each in fault or ()]
    config = config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)
    target, setup, door = _run.agent_and_setup(agent, config)
    setup = replace(setup, headers=_run.headers_of(header or ()), faults=faults, seed=seed)
    earlier = _run.read_baseline(baseline) if baseline else None
    _run.check_replaceable(save_baseline, runs)
    client = HubClient(hub, config) if report else None

    side = agent if agent.isalpha() else "agent"
    done, summary = _run.run_cases(door, side, target, cases, setup, trials, concurrency)
    if faults and not summary.faulted:
        summary.reasons.append("no fault fired, so nothing was drilled: check the tools' names")
    decide_cases(summary, least, earlier, fall)
    summary.faults = fault or []
    examples = _run.keep_examples(summary, done, side, setup, config, with_passed=report)
    try:
        if as_json:
            print(_run.summary_json(summary), end="")
        else:
            show_summary(summary)
    finally:  # a reader that closes the pipe, as `head` does, must not cost the results
        if save_baseline:
            write_text(save_baseline, _run.summary_json(summary))
        if runs:
            _run.write_runs(runs, done)
        if client:
            _run.send(summary, examples, client)
    raise typer.Exit(0 if summary.passed else 1)
