import contextlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import quote

import typer

from shadowlane.cli.options import HubUrl
from shadowlane.review.labels import commands as labelling
from shadowlane.verdict.reports import JsonOption

if TYPE_CHECKING:
    from diffing import ReviewItem
    from shadowlane.cli.hub_client import HubClient

_MOST_QUOTED = 3  # examples of one item


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Decide")(review)
    labelling.register(app)


def review(hub: HubUrl = None, as_json: JsonOption = False) -> None:
    """List everything that the pass waits on from a person, with examples and what to do."""
    from diffing import ReviewItem
    from shadowlane.cli.hub_client import HubClient
    from shadowlane.cli.printing import say
    from shadowlane.verdict.reports.content import item_lines

    client = HubClient(hub)
    listed = client.get("/v1/review")
    if as_json:
        print(json.dumps(listed, indent=2))
        return
    for item in map(ReviewItem.from_dict, listed["items"]):
        title, *lines, action = item_lines(item, whole=True)
        say(title, "bold")
        for line in (*lines, *_quoted(client, item), action):
            say(f"  {line}")
        say()
    if not listed["items"]:
        say(f"Nothing waits for a person; the verdict is {listed['verdict']}.")


def _quoted(client: "HubClient", item: "ReviewItem") -> Iterator[str]:
    """What differed in the first examples, as far as the hub still keeps them."""
    from shadow_store.stored import StoredComparison
    from shadowlane.cli.hub_client import NotFound

    for id in item.examples[:_MOST_QUOTED] if item.kind == "finding" else ():
        with contextlib.suppress(NotFound):
            stored = StoredComparison.from_dict(client.get(f"/v1/comparisons/{quote(id, safe='')}"))
            for finding in stored.comparison.candidate_diff.findings:
                if finding.key == item.key and finding.detail:
                    yield f"  {id}: {finding.detail}"
