import enum
from typing import Annotated

import typer


class Candidate(enum.StrEnum):
    good = "good"
    bad = "bad"


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Start here")(demo)


def demo(
    candidate: Annotated[
        Candidate, typer.Option(help="The bad one sometimes refunds without checking the order.")
    ] = Candidate.bad,
    exit_after: Annotated[
        bool, typer.Option("--exit", help="End at the verdict, with the status of `check`.")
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
) -> None:
    """Shadow an example agent on this machine, under generated traffic."""
    from shadowlane._demo._show import run_demo

    most = conversations or (100 if model_url else 3000)
    raise typer.Exit(run_demo(candidate == Candidate.good, exit_after, model_url, model, most))
