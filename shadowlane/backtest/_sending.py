"""Sends a backtest to the hub."""

import json
from collections.abc import Sequence
from pathlib import Path

from shadow_core.config.load import load_part
from shadow_core.config.policy import Policy
from shadow_store.config import HubConfig
from shadowlane._listen import local_url
from shadowlane.backtest._standing import Standing
from shadowlane.backtest.results import BacktestResult
from shadowlane.cli.hub_client import HubClient
from shadowlane.review.labels.sent import SentPair, pair_id_of


class _WithHub(Policy):
    hub: HubConfig = HubConfig()


def send(
    result: BacktestResult, to_label: Sequence[Standing], hub: str | None, config: Path
) -> str:
    """Answers with its page. The redacted pairs of `to_label` go too."""
    if hub is None and config.exists():
        hub = local_url(load_part(config, _WithHub).hub.listen)
    client = HubClient(hub)
    path = client.post("/v1/backtests", **json.loads(result.to_json()))["path"]
    for number, standing in enumerate(to_label):
        place, sitting = f"/v1/review/sent/{pair_id_of(result.id, number)}", standing.sitting
        for entry in sitting.entries():
            pair = SentPair(entry.offer, entry.stored(), sitting.judge, entry.reason)
            client.post(f"{place}/pairs", **json.loads(pair.to_json()))
        client.post(place, **json.loads(standing.evidence().to_json()))
    return f"{client.url}{path}"
