"""The commands of the first hour."""

import json
import re
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from shadow_core import ConfigError
from shadowlane.cli.options import DEFAULT_CONFIG, DEFAULT_PORT, ConfigFile, Port, ports_from

_CANDIDATE_URL = "http://127.0.0.1:9002"


def register(app: typer.Typer) -> None:
    for command in (init, doctor):
        app.command(rich_help_panel="Start here")(command)


def init(
    config: ConfigFile = DEFAULT_CONFIG,
    name: Annotated[str | None, typer.Option(help="The agent's; this folder's by default.")] = None,
    primary: Annotated[str, typer.Option(metavar="URL")] = "http://127.0.0.1:9001",
    candidate: Annotated[
        str | None, typer.Option(metavar="URL", help=f"{_CANDIDATE_URL} without --command.")
    ] = None,
    control: Annotated[str | None, typer.Option(metavar="URL")] = None,
    command: Annotated[
        str | None,
        typer.Option(help="How `up` starts the candidate and the control, with {port} in it."),
    ] = None,
    candidate_ref: Annotated[
        str | None, typer.Option(metavar="REF", help="In git; this folder as it is by default.")
    ] = None,
    control_ref: Annotated[
        str | None, typer.Option(metavar="REF", help="In git: what the primary runs.")
    ] = None,
    port: Port = DEFAULT_PORT,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
) -> None:
    """Write a commented config to start from."""
    from shadow_core.config.load import parse_yaml
    from shadowlane.config import Config

    folder = re.sub(r"[^A-Za-z0-9]+", "-", Path.cwd().name).strip("-")[:63]
    values = {
        "NAME": json.dumps(name or folder or "agent"),
        "PRIMARY": json.dumps(primary),
        "CANDIDATE": _agent("candidate", candidate, command, candidate_ref),
        "CONTROL": f"control:\n{_agent('control', control, command, control_ref)}"
        if control or control_ref
        else '# control:\n#   command: "uvicorn agent:app --port {port}"\n#   ref: main',
        **{role.upper(): str(number) for role, number in ports_from(port).items()},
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


def _agent(side: str, url: str | None, command: str | None, ref: str | None) -> str:
    if ref and (url or not command):
        raise ConfigError(f"--{side}-ref needs --command, and takes the place of --{side}")
    if url or not command:
        return f"  url: {json.dumps(url or _CANDIDATE_URL)}"
    source = f"ref: {json.dumps(ref)}" if ref else "folder: ."
    # The command's own ${VARIABLES} are for its shell.
    return f"  command: {json.dumps(command.replace('${', '$${'), ensure_ascii=False)}\n  {source}"


def doctor(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Try every connection and list each tool's kind. Status 1 if there is a problem."""
    import asyncio

    from shadowlane._doctor import examine, show
    from shadowlane.config import load_config

    examination = asyncio.run(examine(load_config(config)))
    show(examination)
    raise typer.Exit(1 if examination.problems else 0)
