"""What the hub knows of a finding."""

from pathlib import Path
from typing import NamedTuple

from shadow_core.config.load import load_part
from shadow_core.config.policy import Policy
from shadow_core.errors import ShadowlaneError
from shadow_store.config import HubConfig
from shadowlane._listen import local_url
from shadowlane.cli.hub_client import HubClient, HubUnreachable
from shadowlane.explain._replays import MAX_EXAMPLES

_SHADOWS = ("candidate", "control")


class HubFinding(NamedTuple):
    hub: HubClient
    pair: str
    candidate: str
    shown: int
    shown_by_control: int
    examples: list[str]


class _HubAddress(Policy):
    hub: HubConfig = HubConfig()


def finding_at_hub(key: str, url: str | None, config: Path, must_have: bool) -> HubFinding | None:
    """None for a backtest's finding, which needs no hub."""
    hub = HubClient(url or local_url(load_part(config, _HubAddress).hub.listen))
    try:
        verdict = hub.get("/v1/verdict")
    except HubUnreachable:
        if url:
            raise
        return None
    if not (pair := verdict.get("pair")):
        return None
    themes = {each["key"]: each for each in verdict.get("themes", [])}
    if theme := themes.get(key):
        ours, theirs = (round((theme[side] or 0) * verdict["conversations"]) for side in _SHADOWS)
        return HubFinding(hub, pair, verdict["candidate"], ours, theirs, theme["examples"])
    findings = {each["key"]: each for each in hub.get("/v1/findings", pair=pair)["findings"]}
    listed = hub.get("/v1/comparisons", pair=pair, finding=key, limit=10 * MAX_EXAMPLES)
    ids = [each["id"] for each in listed["comparisons"] if key in each["findings"]]
    found = findings.get(key, {"candidate": 0, "control": 0, "examples": []})
    if examples := list(dict.fromkeys([*ids, *found["examples"]])):
        counts = found["candidate"], found["control"]
        return HubFinding(hub, pair, verdict["candidate"], *counts, examples)
    if must_have:
        known = [*themes, *findings]
        others = f" The first are: {', '.join(known[:6])}." if known else ""
        raise ShadowlaneError(
            f"there is no finding {key!r}.{others} For a backtest's, name its --candidate"
        )
    return None
