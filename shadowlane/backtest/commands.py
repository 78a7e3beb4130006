import typer

from shadowlane.backtest import _archive_command, _backtest_command


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Decide")(_backtest_command.backtest)
    app.add_typer(_archive_command.app, name="archive", rich_help_panel="Decide")
