import sys
from importlib.metadata import version
from typing import Annotated

import typer

from shadow_core import ShadowlaneError
from shadowlane._demo import commands as demo_commands
from shadowlane.cli import _roles, _setup, _switches
from shadowlane.features import Commands, parts

USAGE_STATUS = 2


def _print_version(asked: bool) -> None:
    if asked:
        print(version("shadowlane"))
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """The options that come before any command."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Shadow traffic and canary rollouts for LLM agents.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    added = parts(lambda feature: feature.commands())
    groups: list[Commands] = [demo_commands, _setup, _roles, *added, _switches]
    for group in groups:
        group.register(app)
    return app


def main() -> None:
    try:
        build_app()(prog_name="shadowlane")
    except ShadowlaneError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(USAGE_STATUS)
