"""`shadowlane show`."""

import json
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from shadowlane.cli.options import DEFAULT_CONFIG, HubUrl, JsonFlag


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Decide")(show)


def show(
    id: Annotated[str, typer.Argument(help="An example's id, or a comparison's.")],
    config: Annotated[
        Path | None,
        typer.Option(
            "--config", "-c", envvar="SHADOWLANE_CONFIG", help="Default: ./shadowlane.yaml, if any."
        ),
    ] = None,
    hub: HubUrl = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the conversation behind a result, from data_dir or from the hub."""
    from shadowlane.cli.hub_client import HubClient, HubUnreachable
    from shadowlane.examples._terminal import show_example
    from shadowlane.examples.files import ExampleFiles, settings_in
    from shadowlane.examples.records import Example

    if not (id := id.strip()):
        raise typer.BadParameter("the id is empty")
    config = config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)
    files = ExampleFiles(settings_in(config))
    if (example := files.get(id)) is None:
        try:
            found = HubClient(hub, config).get(f"/v1/examples/{quote(id, safe='')}")
        except HubUnreachable as error:
            raise HubUnreachable(f"{id} is not in {files.folder}, and {error}") from None
        example = Example.from_dict(found)
    if as_json:
        print(json.dumps(json.loads(example.to_json()), indent=2))
    else:
        show_example(example)
