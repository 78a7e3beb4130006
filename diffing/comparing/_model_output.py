"""What a model did wrong that no call shows, where the primary's model did not."""

import re
from collections.abc import Iterator

from diffing.comparing._findings import Finding, label
from shadow_core.run import MAX_OFFERED, Run

_STOPS = {
    "length": "the model is cut off at its limit of tokens",
    "filter": "the model refuses, or a filter stops it",
    "bad_call": "the provider cannot read the model's tool call",
    "stream": "the model's response breaks off",
}
# The markup in which open models write a call, for their server to parse.
_MARKUP = re.compile(
    r"<(?:\w+:)?(?:tool_calls?|tool_use|function_calls?)>|<function=|<(?:\w+:)?invoke name="
    r"|\[TOOL_CALLS\]|```tool_(?:code|call)|<[|\uff5c](?:python_tag|tool.calls?)|\bto=functions\."
)
_CALLED = re.compile(
    r"""["'](?:name|tool|function|action|tool_name)["']\s{0,9}:\s{0,9}["']([\w.-]{1,64})["']"""
    r"|^[\s\[`]{0,9}(?:functions\.)?([\w.-]{1,64})\((?:\w{1,64}\s?=|[{\"'\d)])"
    r"|^Action: ?([\w.-]{1,64})",
    re.MULTILINE,
)
# The request itself is at fault. A rate limit, a timeout or an outage is the provider's.
_BAD_REQUEST = re.compile(r"HTTP 4(?!08|09|29)\d\d")


def model_findings(run: Run, primary: Run) -> Iterator[Finding]:
    if not run.error and (shown := [*_shown_by(run, primary)]):
        usual = {finding.key for finding in _shown_by(primary, primary)}
        yield from (finding for finding in shown if finding.key not in usual)


def _shown_by(run: Run, primary: Run) -> Iterator[Finding]:
    for number, turn in enumerate(run.turns, 1):
        place = f"turn {number}"
        if stop := turn.stopped or ("stream" if turn.cut_short else None):
            yield Finding(f"cut_off:{stop}", _STOPS[stop], "cut_off", check="answers", detail=place)
        if number < len(run.turns) and (refused := _BAD_REQUEST.match(turn.error or "")):
            title = "a model call is refused, and the agent goes on"
            yield Finding("failed_turn", title, "failed_turn", detail=f"{place}: {refused[0]}")
    if invented := _not_offered(run):
        title = "the model calls a tool that it was not offered"
        yield Finding("invented_tool", title, "invented_tool", detail=label(min(invented)))
    last = run.turns[-1] if run.turns else None
    said = f"{last.text if last and not last.asked else ''}\n{run.answer or ''}"
    tools = {*run.offered, *primary.offered, *(call.tool for call in primary.calls)}
    if _MARKUP.search(said) or any(tools.intersection(names) for names in _CALLED.findall(said)):
        title = "the model writes a tool call as plain text"
        yield Finding("call_as_text", title, "call_as_text", check="answers")


def _not_offered(run: Run) -> set[str]:
    """A tool that then ran was offered in a way that is not recorded, as by a tool search."""
    if not 0 < len(run.offered) < MAX_OFFERED:
        return set()
    known = {*run.offered, *(call.tool for call in run.calls if call.outcome == "ok")}
    asks = (asked for turn in run.turns for asked in turn.asked)
    return {asked.tool for asked in asks if not known & {asked.tool, asked.runs_as}}
