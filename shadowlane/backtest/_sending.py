"""Sends a backtest to the hub."""

import json
from collections.abc import Iterable, Sequence

from shadow_core.errors import ConfigError, ShadowlaneError
from shadowlane.backtest._standing import Standing
from shadowlane.backtest.results import BacktestResult
from shadowlane.cli.hub_client import HubClient
from shadowlane.examples.records import Example
from shadowlane.review.labels.sent import SentPair, pair_id_of


def check_hub(client: HubClient, agent: str) -> None:
    """Before anything is spent."""
    try:
        name = client.get("/v1/status")["name"]
    except ShadowlaneError as error:
        raise ConfigError(f"--report: {error}. Nothing was replayed") from None
    if name != agent:
        raise ConfigError(f"--report: this is {agent}'s backtest, and {client.url} is {name}'s hub")


def send(
    result: BacktestResult,
    examples: Iterable[Example],
    to_label: Sequence[Standing],
    client: HubClient,
) -> str:
    """Answers with its page. The redacted pairs of `to_label` go too."""
    try:
        for example in examples:
            client.post("/v1/examples", **json.loads(example.to_json()))
        path = client.post("/v1/backtests", **json.loads(result.to_json()))["path"]
        for number, standing in enumerate(to_label):
            place, sitting = f"/v1/review/sent/{pair_id_of(result.id, number)}", standing.sitting
            for entry in sitting.entries():
                pair = SentPair(entry.offer, entry.stored(), sitting.judge, entry.reason)
                client.post(f"{place}/pairs", **json.loads(pair.to_json()))
            client.post(place, **json.loads(standing.evidence().to_json()))
    except ShadowlaneError as error:
        raise ShadowlaneError(
            f"--report: {error}. The replays are kept: the same command sends the result without "
            "paying for them again"
        ) from None
    return f"{client.url}{path}"
