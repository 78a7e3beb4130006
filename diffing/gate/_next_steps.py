"""What a person should do about a verdict. The reason says why."""

from diffing.gate._verdict import Check, TrafficStatus

MEND = "Mend this first, since more conversations alone will not give a pass"
SHIP = "Go ahead with the rollout"


def after_fail(check: Check, status: TrafficStatus) -> str:
    name = status.candidate or "the candidate"
    if check.finding is None:
        return f"Do not ship {name}. Fix it, or raise the limit on {check.name} if this is meant"
    return f"Do not ship {name}. Fix it, or {_accept(check.finding, status)} if this is meant"


def review(key: str, status: TrafficStatus) -> str:
    return f"Read the examples of {key}, then fix the candidate or {_accept(key, status)}"


def gather(needed: int | None, status: TrafficStatus) -> str:
    step = "Keep the traffic coming" if status.is_live else "Compare more runs"
    return f"{step}: a verdict takes about {needed:,} more conversations" if needed else step


def _accept(key: str, status: TrafficStatus) -> str:
    return f"run `shadowlane accept {key}`" if status.is_live else f"add `--accept {key}`"
