"""Response headers that one shadow has lost.

The primary's may include some from a server or proxy, which no replay has. So a header counts only
if the other shadow gives it too.
"""

from collections.abc import Iterator

from diffing.comparing._findings import Finding, label
from shadow_core.run import Run

_MOST = 12


def header_findings(primary: Run, run: Run, other: Run) -> Iterator[Finding]:
    usual, ours, theirs = (each.received for each in (primary, run, other))
    if not (usual and ours and theirs) or run.error or ours.status != usual.status:
        return
    # A capture never keeps the primary's cookies.
    due = {*usual.headers, "set-cookie"} & {*theirs.headers}
    for name in sorted(due - {*ours.headers})[:_MOST]:
        title = f"the response has no `{label(name)}` header"
        yield Finding(f"response:header:{label(name)}", title, "response")
