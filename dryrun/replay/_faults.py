"""Which call of a drill gets which fault."""

import random
from collections import Counter
from types import SimpleNamespace

from shadow_core.replay import Envelope, Fault


class InjectedStatus(Exception):
    """A drill's HTTP failure, with the attributes that retry code tends to look at."""

    def __init__(self, status_code: int, reason: str) -> None:
        super().__init__(f"{status_code} {reason}")
        self.status_code = self.status = status_code
        self.response = SimpleNamespace(status_code=status_code, text=reason, headers={})


class Faults:
    """Picks a call's fault from the seed, the tool and how often it was called, never from timing,
    so that the candidate and the control get the same fault."""

    def __init__(self, envelope: Envelope) -> None:
        self._faults = envelope.faults
        self._seed = envelope.seed
        self._calls: Counter[tuple[int, str]] = Counter()
        self._failed_turns: set[int | None] = set()

    def draw(
        self, names: set[str], *, state: bool, parallel: bool, turn: int | None
    ) -> Fault | None:
        """`names` are all the names of the tool. `*` leaves the agent's own state alone."""
        tool, drawn = min(names), None
        for position, fault in enumerate(self._faults):
            if fault.tool not in names and (fault.tool != "*" or state):
                continue
            if fault.kind == "one_of_parallel" and (not parallel or turn in self._failed_turns):
                continue
            self._calls[position, tool] += 1
            nth = self._calls[position, tool]
            chance = random.Random(f"{self._seed}/{position}/{tool}/{nth}").random()
            if nth == fault.nth if fault.nth is not None else chance < fault.probability:
                drawn = drawn or fault
        if drawn and drawn.kind == "one_of_parallel":
            self._failed_turns.add(turn)
        return drawn


def error_of(fault: Fault, tool: str) -> Exception | None:
    match fault.kind:
        case "timeout":
            return TimeoutError(f"{tool} timed out")
        case "429":
            return InjectedStatus(429, "Too Many Requests")
        case "5xx" | "one_of_parallel":
            return InjectedStatus(503, "Service Unavailable")
    return None
