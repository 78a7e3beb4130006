"""What became of the requests of a read-only stage, in words."""

from shadow_core.replay import LATE_EFFECTS, Handshake

COUNTED = "read_only|"  # in a rollout's tally, before the stage's index and the result
LATE = "late_writes"

_RESULTS = {
    "served": "the candidate's answer was served",
    "wrote": "the candidate attempted a write or a save",
    "unfinished": "the candidate left work running after its response, which may write",
    LATE: "the candidate has attempted writes outside its requests' runs",
    "refused": "the candidate answered with a 4xx, or one of its tools raised",
    "unrecorded": "the candidate's run was not recorded whole, so it may have written",
    "too_large": "the request or the answer was too large to hold",
    "not_ready": "the candidate was not ready, or not the rollout's build",
    "error": "the candidate failed",
    "timeout": "the candidate took longer than `canary.read_only_timeout`",
    "paused": "shadowing was paused",
    "budget_spent": "the day's token budget was spent",
    "uncovered_tool": "a tool is not covered",
}


def explain(result: str) -> str:
    return _RESULTS.get(result, result)


def writes_late(candidate: Handshake) -> bool:
    return any(candidate.counters.get(name) for name in (LATE_EFFECTS, "writes_after_a_run"))


LATE_ADVICE = (
    "the candidate attempts writes after its response, where a read-only stage cannot see them "
    "(its log names the first): wrap that work in `dryrun.hold()`, or leave the stage out"
)
