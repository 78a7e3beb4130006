import enum
from typing import Annotated

import typer

from shadow_core import ConfigError
from shadowlane.cli.options import DEFAULT_PORT, Port


class DemoVersion(enum.StrEnum):
    good = "good"
    bad = "bad"


class DemoCandidate(enum.StrEnum):
    good = "good"
    bad = "bad"
    evasive = "evasive"


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Start here")(demo)


def demo(
    candidate: Annotated[
        DemoCandidate | None,
        typer.Option(
            help="The bad one, the default, sometimes refunds without checking the order. The "
            "evasive one makes the right writes, and gives worse answers."
        ),
    ] = None,
    canary: Annotated[
        DemoVersion | None,
        typer.Option(help="After the good candidate's pass, roll out a canary with this ending."),
    ] = None,
    exit_after: Annotated[
        bool, typer.Option("--exit", help="End with the status of `check`, or 1 after a rollback.")
    ] = False,
    model_url: Annotated[
        str | None,
        typer.Option(
            help="A real OpenAI-compatible API, with its key in OPENAI_API_KEY, in place of the "
            "scripted model."
        ),
    ] = None,
    model: Annotated[str, typer.Option(help="The model to ask there.")] = "gpt-4o-mini",
    conversations: Annotated[
        int | None,
        typer.Option(min=1, help="The most to send: 3000, or 100 to a real model, by default."),
    ] = None,
    port: Port = DEFAULT_PORT,
) -> None:
    """Shadow an example agent on this machine, under generated traffic."""
    from shadowlane._demo._show import Plan, run_demo

    if canary and candidate not in (None, DemoCandidate.good):
        raise ConfigError(
            f"--canary needs a pass, which --candidate {candidate} never gets: drop one"
        )
    most = conversations or (100 if model_url else 3000)
    chosen = candidate or (DemoCandidate.good if canary else DemoCandidate.bad)
    good_canary = None if canary is None else canary == DemoVersion.good
    plan = Plan(chosen.value, good_canary, exit_after, model_url, model, most, port)
    raise typer.Exit(run_demo(plan))
