"""All that a run told its user."""

from diffing.comparing._comparison import Comparison
from shadow_core.run import Run


def told(run: Run) -> str:
    """A transcript, which has no HTTP status, holds a reply for each of the user's messages."""
    earlier = [] if run.status is not None else [t.text for t in run.turns if t.text != run.answer]
    return "\n".join(filter(None, [*earlier, run.answer]))


def continuations_differ(comparison: Comparison) -> bool:
    """Whether the candidate told the user something else than the primary, or wrote otherwise."""
    ours, theirs = told(comparison.primary), told(comparison.candidate)
    return not comparison.candidate_diff.effects_match or ours.split() != theirs.split()
