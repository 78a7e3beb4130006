"""What a verdict says of follow-ups: how much of it is simulated, and where none was possible."""

from collections.abc import Iterator, Mapping

from diffing.comparing._comparison import Comparison
from shadow_core.follow_ups import FOLLOW_UP_PROBLEMS

_COUNTED = "follow_ups"
_SENT = "sent"
_REMEDIES = {
    "no_place": "it must be a text in a JSON, form or plain body or the query, and reach the model",
    "no_memory": "the shadow's log says why",
    "no_history": "if the agent keeps one, declare it with dryrun.state, and give the load a merge",
    "refused": "its comparisons show how; requests may be signed, or the model down",
    "failed": "its comparisons show how",
}


def follow_up_keys(comparison: Comparison) -> list[str]:
    last = comparison.candidate.follow_ups[-1:]
    return [f"{_COUNTED}|{each.problem or _SENT}|" for each in last]


def follow_up_notes(counts: Mapping[str, int]) -> Iterator[str]:
    if times := counts.get(f"{_COUNTED}|{_SENT}|"):
        yield (
            f"in {times:,} of the requests the candidate left out a write, and its conversation "
            "went on with a simulated user; the tokens of those follow-ups are in no check"
        )
    for problem, why in FOLLOW_UP_PROBLEMS.items():
        if times := counts.get(f"{_COUNTED}|{problem}|"):
            yield (
                f"in {times:,} of the requests no follow-up could show whether the candidate only "
                f"asks before it writes: {why} ({_REMEDIES[problem]})"
            )
