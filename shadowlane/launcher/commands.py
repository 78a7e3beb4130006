from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    # Options after the command's first word are the command's, with or without `--`.
    settings = {"allow_interspersed_args": False}
    app.command(rich_help_panel="Run", context_settings=settings)(shadow)


def shadow(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND")],
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="ENTRY", help="A host, host:port or path that it may use."),
    ] = None,
    require_wall: Annotated[
        bool, typer.Option("--require-wall", help="Do not start if there can be no wall.")
    ] = False,
) -> None:
    """Run a command in shadow mode, behind the wall. It needs no config."""
    from dryrun.safety.wall.launch import run

    raise typer.Exit(run(command, allow or (), require_wall))
