import importlib
import pkgutil
import sys

import typer

from shadow_core import ShadowlaneError
from shadowlane._cli import _commands

USAGE_STATUS = 2


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Shadow traffic and canary rollouts for LLM agents.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    for module in pkgutil.iter_modules(_commands.__path__):
        importlib.import_module(f"{_commands.__name__}.{module.name}").register(app)
    return app


def main() -> None:
    try:
        build_app()(prog_name="shadowlane")
    except ShadowlaneError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(USAGE_STATUS)
