from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from shadowlane.cli.options import EarlierPair, HubUrl

if TYPE_CHECKING:
    from shadowlane.cli.hub_client import HubClient
    from shadowlane.review.labels.records import Choice
    from shadowlane.review.labels.showing import BlindPair

LabelFlag = Annotated[bool, typer.Option("--label", help="Label pairs blind, as many as needed.")]
LabelsOption = Annotated[
    Path | None, typer.Option("--labels", metavar="FILE", help="Where labels are kept.")
]
NoJudge = Annotated[bool, typer.Option("--no-judge", help="Leave out the config's judge.")]


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Decide")(label)
    app.command(rich_help_panel="Decide")(labels)


def label(
    key: Annotated[
        str | None, typer.Argument(help="A finding on writes. Default: all that needs labels.")
    ] = None,
    more: Annotated[bool, typer.Option("--more", help="Go on although none is needed.")] = False,
    backtest: Annotated[
        str | None, typer.Option(metavar="ID", help="One that was sent with --report --label.")
    ] = None,
    by: Annotated[str | None, typer.Option(help="Your name. Default: your login.")] = None,
    pair: EarlierPair = None,
    hub: HubUrl = None,
) -> None:
    """Say which of two unnamed continuations is better, until the verdict has enough labels."""
    from shadowlane.cli.hub_client import HubClient, user_name
    from shadowlane.cli.printing import say
    from shadowlane.review.labels.terminal import ask_for_labels

    client = HubClient(hub)
    pair = client.get("/v1/review/verdict", pair=pair, backtest=backtest)["pair"]
    ask_for_labels(_AtHub(client, by or user_name(), {"pair": pair, "key": key, "more": more}))
    verdict = client.get("/v1/review/verdict", pair=pair)
    say(f"{verdict['verdict'].upper()}: {verdict['reason']}.")
    if verdict["better"]:
        say("Labels show the candidate to be better than the primary.")
    elif needed := verdict["labels_needed"]:
        say(f"About {needed:,} more labels are needed. A conversation is drawn once it is idle.")


def labels(pair: EarlierPair = None, hub: HubUrl = None) -> None:
    """Print every label and note as JSON Lines."""
    from shadowlane.cli.hub_client import HubClient

    print(HubClient(hub).text("/v1/review/labels", pair=pair), end="")


class _AtHub:
    def __init__(self, client: "HubClient", by: str, query: dict[str, object]) -> None:
        self._client = client
        self._by = by
        self._query = query
        self._kept_as: dict[str, str] = {}  # a second person's label on a pair has an id of its own

    def next(self) -> "tuple[BlindPair, int | None] | None":
        from shadowlane.review.labels.showing import BlindPair

        shown = self._client.get("/v1/review/next", by=self._by, **self._query)
        return (BlindPair.from_dict(shown), shown["needed"]) if shown else None

    def choose(self, id: str, choice: "Choice", note: str) -> None:
        kept = self._client.post("/v1/review/labels", id=id, better=choice, by=self._by, note=note)
        self._kept_as[id] = kept["id"]

    def undo(self, id: str) -> None:
        self._client.delete(f"/v1/review/labels/{self._kept_as[id]}?by={quote(self._by)}")
