"""The metrics of drills."""

from diffing.cases.grading import DRILL_KINDS
from shadow_worker.door import HALT_REASONS
from shadowlane.config import Store
from shadowlane.hub.families import Families

_DRILL_SKIPS = (
    *HALT_REASONS,
    "uncovered_tool",
    "no_such_call",
    "no_fault_fired",
    "agent_unavailable",
)


async def collect(store: Store, out: Families) -> None:
    if not store.config.drills.share:
        return
    totals = (await store.status.read()).totals
    for side in store.config.sides[1:]:
        count = totals.get(f"drills|{side}", 0)
        out.counter("drills", "Extra replays in which a fault fired.", count, side=side)
        for kind in DRILL_KINDS:
            count = totals.get(f"drill_findings|{side}|{kind}", 0)
            out.counter("drill_findings", "Drills that showed this.", count, side=side, kind=kind)
    for reason in _DRILL_SKIPS:
        count = totals.get(f"drills_skipped|{reason}", 0)
        out.counter("drills_skipped", "Drills that showed nothing.", count, reason=reason)
