"""One side's run as a request of an example."""

from collections.abc import Mapping

from shadow_core.replay import ToolPolicy
from shadow_core.run import Run
from shadow_core.traffic import Request
from shadowlane.examples.records import Exchange
from shadowlane.examples.redacting import Rules, stored_request


def exchange_of(
    run: Run, request: Request, at: float, tools: Mapping[str, ToolPolicy], rules: Rules
) -> Exchange:
    """No view of a single run shows headers, so only those that describe the body are kept."""
    headers = [each for each in request.headers if each[0].startswith("content-")]
    bare = Request(request.method, request.target, headers, request.body)
    writes = {
        call.tool
        for call in run.calls
        if call.agreed_kind(tools[call.tool].kind if call.tool in tools else None) == "write"
    }
    return Exchange(run.id, at, stored_request(bare, rules), run=run, writes=sorted(writes))
