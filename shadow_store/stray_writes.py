"""Writes that the candidate attempted in no run, such as on a worker thread."""

from diffing import ReviewItem
from shadow_core.replay import Handshake

KEY = "writes_outside_a_run"


def stray_writes(candidate: Handshake | None) -> list[ReviewItem]:
    """No comparison holds them, so only a person can say that they are right, build by build."""
    if candidate is None:
        return []
    count = max(candidate.counters.get(name, 0) for name in (KEY, "writes_after_a_run"))
    if not count:
        return []
    return [
        ReviewItem(
            KEY,
            "the candidate attempted writes outside any run, which are in no comparison",
            kind="unseen",
            detail=(
                f"{count:,} so far, all simulated. They were made on a worker thread, after their "
                "request had ended, or at the start. The candidate's log names the first.\n"
                "Wrap that work in `dryrun.hold()`, so that it is compared. If no request causes "
                "it, read its code and accept it."
            ),
            parts=[candidate.build],
        )
    ]
