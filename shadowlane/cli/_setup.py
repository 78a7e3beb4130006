"""The commands of the first hour."""

import json
import re
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from shadow_core import ConfigError
from shadowlane.cli.options import DEFAULT_CONFIG, ConfigFile


def register(app: typer.Typer) -> None:
    for command in (init, doctor):
        app.command(rich_help_panel="Start here")(command)


def init(
    config: ConfigFile = DEFAULT_CONFIG,
    name: Annotated[str | None, typer.Option(help="The agent's; this folder's by default.")] = None,
    primary: Annotated[str, typer.Option(metavar="URL")] = "http://127.0.0.1:9001",
    candidate: Annotated[str, typer.Option(metavar="URL")] = "http://127.0.0.1:9002",
    control: Annotated[str | None, typer.Option(metavar="URL")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
) -> None:
    """Write a commented config to start from."""
    from shadow_core.config.load import parse_yaml
    from shadowlane.config import Config

    folder = re.sub(r"[^A-Za-z0-9]+", "-", Path.cwd().name).strip("-")[:63]
    values = {
        "NAME": json.dumps(name or folder or "agent"),
        "PRIMARY": json.dumps(primary),
        "CANDIDATE": json.dumps(candidate),
        "CONTROL": f"control:\n  url: {json.dumps(control)}"
        if control
        else '# control:\n#   url: "http://127.0.0.1:9003"',
    }
    template = resources.files("shadowlane").joinpath("_starter.yaml").read_text("utf-8")
    text = re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], template)
    parse_yaml(text, "the new config", Config)
    try:
        with config.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ConfigError(f"{config} exists: edit it, or replace it with --force") from None
    except OSError as error:
        raise ConfigError(f"cannot write {config}: {error.strerror}") from None
    print(f"Wrote {config}. Its comments say how to start each agent; then run `shadowlane up`.")


def doctor(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Try every connection and list each tool's kind. Status 1 if there is a problem."""
    import asyncio

    from shadowlane._doctor import examine, show
    from shadowlane.config import load_config

    examination = asyncio.run(examine(load_config(config)))
    show(examination)
    raise typer.Exit(1 if examination.problems else 0)
