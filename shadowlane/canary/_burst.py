"""Spots a burst of hard failures on the canary, from one gateway's own traffic."""

import math
from collections import OrderedDict

_WINDOW_FACTOR = 4
_PRIMARY_WINDOW = 200
# Before the primary has been seen, it is taken to fail once in 100 conversations.
_PRIOR_FAILURES, _PRIOR_CONVERSATIONS = 0.5, 50
# By the Chernoff bound, a canary that fails as often as the primary gets this far once in 10^8.
_SURPRISE = 18.5


class Burst:
    """Counts conversations, so that one user who repeats a failing request is not a burst."""

    def __init__(self, failures: int) -> None:
        self._failures = failures
        self._recent: dict[str, OrderedDict[str, bool]] = {
            "canary": OrderedDict(),
            "primary": OrderedDict(),
        }
        self._windows = {"canary": _WINDOW_FACTOR * failures, "primary": _PRIMARY_WINDOW}

    def add(self, side: str, conversation: str, failed: bool) -> str | None:
        """Note a conversation's latest request. Describes the burst that it completes, if any."""
        recent = self._recent[side]
        recent[conversation] = failed
        recent.move_to_end(conversation)
        if len(recent) > self._windows[side]:
            recent.popitem(last=False)
        return self._burst() if failed and side == "canary" else None

    def _burst(self) -> str | None:
        primary = list(self._recent["primary"].values())
        usual = (sum(primary) + _PRIOR_FAILURES) / (len(primary) + _PRIOR_CONVERSATIONS)
        failures = 0
        for count, failed in enumerate(reversed(self._recent["canary"].values()), 1):
            failures += failed
            if failures < self._failures or 2 * failures < count:
                continue
            # An outage that both sides share shows first in the primary's latest conversations.
            latest = primary[-count:]
            expected = max(usual, sum(latest) / (len(latest) + 1))
            if count * _divergence(failures / count, expected) >= _SURPRISE:
                return f"a burst of failures: {failures} of the canary's last {count} conversations"
        return None


def _divergence(seen: float, expected: float) -> float:
    if seen <= expected:
        return 0.0
    rest = (1 - seen) * math.log((1 - seen) / (1 - expected)) if seen < 1 else 0.0
    return seen * math.log(seen / expected) + rest
