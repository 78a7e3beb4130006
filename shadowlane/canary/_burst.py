"""Spots a burst of failures on the canary, from one gateway's own traffic."""

import math
from collections import Counter, OrderedDict

from shadowlane.canary._judging import as_in
from shadowlane.canary.config import CanaryConfig

_WINDOW_FACTOR = 4
_PRIMARY_WINDOW = 200
_USUAL_WINDOW = 100
# Before the primary has been seen, it is taken to fail once in 100 conversations.
_PRIOR_FAILURES, _PRIOR_CONVERSATIONS = 0.5, 50
# By the Chernoff bound, a canary that fails as often as the primary gets this far once in 10^8.
_SURPRISE = 18.5


class Burst:
    """Counts conversations, so that one user who repeats a failing request is not a burst.

    `may_be_usual` is for answers that a healthy agent can give all day, such as a 404. Nothing is
    then assumed of the primary, so its own conversations must show the difference.
    """

    def __init__(self, failures: int, may_be_usual: bool = False, where: str = "") -> None:
        self._where = where
        self._failures = failures
        self._may_be_usual = may_be_usual
        self._recent: dict[str, OrderedDict[str, str | None]] = {
            "canary": OrderedDict(),
            "primary": OrderedDict(),
        }
        window = max(_WINDOW_FACTOR * failures, _USUAL_WINDOW if may_be_usual else 0)
        self._windows = {"canary": window, "primary": _PRIMARY_WINDOW}

    def add(self, side: str, conversation: str, failure: str | None) -> str | None:
        """Note a conversation's latest request. Describes the burst that it completes, if any."""
        recent = self._recent[side]
        recent[conversation] = failure
        recent.move_to_end(conversation)
        if len(recent) > self._windows[side]:
            recent.popitem(last=False)
        return self._burst() if failure and side == "canary" else None

    def _burst(self) -> str | None:
        primary = [bool(failure) for failure in self._recent["primary"].values()]
        usual = (sum(primary) + _PRIOR_FAILURES) / (len(primary) + _PRIOR_CONVERSATIONS)
        failed: dict[str, str] = {}
        for count, (key, failure) in enumerate(reversed(self._recent["canary"].items()), 1):
            if failure:
                failed[key] = failure
            failures = len(failed)
            if failures < self._failures or 2 * failures < count:
                continue
            # An outage that both sides share shows first in the primary's latest conversations.
            latest = primary[-count:]
            expected = max(usual, sum(latest) / (len(latest) + 1))
            surprise = count * _divergence(failures / count, expected)
            if self._may_be_usual:
                surprise = min(surprise, _surprise_between(failures, count, primary))
            if surprise >= _SURPRISE:
                [(cause, _)] = Counter(failed.values()).most_common(1)
                examples = [key for key in failed if failed[key] == cause][:3]
                return (
                    f"a burst of failures: {failures} of the canary's last {count} conversations"
                    f"{self._where}; the commonest is {cause}{as_in(examples)}"
                )
        return None


def bursts_by_check(config: CanaryConfig) -> dict[str, Burst]:
    watched = [name for name in ("responses", "shapes") if getattr(config.limits, name) is not None]
    return {"errors": Burst(config.burst)} | {
        name: Burst(config.burst, may_be_usual=True) for name in watched
    }


def _surprise_between(failures: int, count: int, primary: list[bool]) -> float:
    """The log of how much likelier the two sides are with a rate each than with one in common."""
    pooled = (failures + sum(primary)) / (count + len(primary))
    if not primary or failures / count <= pooled:
        return 0.0
    successes = 1 - sum(primary) / len(primary)
    own = count * _divergence(failures / count, pooled)
    return own + len(primary) * _divergence(successes, 1 - pooled)


def _divergence(seen: float, expected: float) -> float:
    if seen <= expected:
        return 0.0
    rest = (1 - seen) * math.log((1 - seen) / (1 - expected)) if seen < 1 else 0.0
    return seen * math.log(seen / expected) + rest
