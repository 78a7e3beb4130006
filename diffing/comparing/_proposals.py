"""Calls that wait for a person or for the client, which are compared like those that ran."""

from collections.abc import Iterator

from diffing.comparing._align import Aligned
from diffing.comparing._findings import Finding, about_tool
from diffing.comparing._timing import EARLIER
from shadow_core.asks import with_proposals
from shadow_core.config.policy import Policy
from shadow_core.run import Run


def all_with_proposals(runs: list[Run], policy: Policy) -> list[Run]:
    asks = [asked for run in runs for turn in run.turns for asked in turn.asked]
    harmless = {asked.tool for asked in asks if asked.cover == "harmless"}
    tools = policy.tool_policies() if asks else {}
    return [with_proposals(run, tools, harmless) for run in runs]


def proposal_findings(rows: list[Aligned], primary: Run) -> Iterator[Finding]:
    """A write that one side made, and the other only proposed."""
    for row in rows:
        ours, theirs = row.primary, row.shadow
        if not (ours and theirs and ours.effect and theirs.effect):
            continue
        # Format 2 stored the calls of `kind: model`, which all wait, as simulated.
        waited = ours.call.proposed or (primary.mode == "live" and ours.call.source == "simulated")
        if theirs.call.proposed == ours.call.proposed or (theirs.call.proposed and waited):
            continue
        if ours.call.proposed:
            kind, check = "earlier_effect", "extra_effects"
            title = EARLIER
        else:  # asking first is often the point of a change, so it holds and does not fail
            kind, check = "proposed_effect", None
            title = "{} is only proposed, where the primary makes it"
        yield about_tool(
            kind, title, theirs.tool.name, check=check, write=True, detail=theirs.place
        )
