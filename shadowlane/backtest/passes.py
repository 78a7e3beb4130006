"""Whether a backtest that was sent to the hub may stand in for a live pass."""

import hashlib
import json
import time

from shadow_core.config.policy import Policy
from shadow_core.replay import Handshake
from shadowlane.backtest.store import SentBacktests
from shadowlane.config import Store
from shadowlane.verdict.settled import Settled


def rules_of(policy: Policy) -> str:
    """Unlike counts, a verdict also depends on the gate's limits."""
    parts = [policy.fingerprint(), policy.gate.model_dump(mode="json")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


async def passing(
    store: Store, agent: Handshake, primary: str | None
) -> tuple[str, Settled] | None:
    """The latest backtest of this build against `primary`, if it passed and the config allows."""
    settings = store.config.backtest
    for result in await SentBacktests(store.link).latest() if settings.starts_canary else ():
        if (result.reference, result.rules) != (primary, rules_of(store.config)):
            continue
        own = [
            each
            for each in result.candidates
            if (each.verdict.candidate, each.build) == (agent.version, agent.build)
        ]
        if own:
            is_recent = time.time() - result.at <= settings.pass_lasts
            has_passed = all(each.verdict.verdict == "pass" for each in own)
            return (f"backtest {result.id}", own[0].settled) if has_passed and is_recent else None
    return None
