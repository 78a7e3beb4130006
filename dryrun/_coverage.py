"""Finds the tools that ran out of dryrun's sight.

The model asks for a tool, and a later request hands it the result. If no recorded call lies behind
that result, the tool is uncovered, and a shadow process would run it for real.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dryrun._process import process
from shadow_core.run import AskedCall, Call, Run, Turn
from shadow_core.wire import ModelCall, offered_tools, system_prompt
from shadow_core.wire.tool_results import ReturnedResult, messages_of, tool_results

_MAX_NAMES = 2000
_MAX_IN_A_RUN = 200
_MAX_NAME = 200
_SAMPLED_VALUES, _SAMPLED_LETTERS = 8, 40  # of a result, to find it in what the model was told
_JSON_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_OUTPUT_TOOL = re.compile(r"final_(result(_\w+)?|answer|output|response)|set_model_response")
_HANDOFF = re.compile(r"(transfer|hand_?off|switch|route)(_back)?_to_\w+", re.IGNORECASE)
# What a loop or a framework tells the model in place of running a tool.
_NEVER_RAN = re.compile(
    r"validation error|fix (the errors?|your mistakes?)|invalid (json|arguments?)"
    r"|missing \d+ required|unexpected keyword argument|final result processed"
    r"|tool not (executed|used)|returning structured response",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    r"error|exception|unknown|invalid|no such|not (a valid|found|allowed|approved|available)"
    r"|denied|declined|rejected|cancel|limit exceeded|does not exist",
    re.IGNORECASE,
)

# By the model's names for them: tools that cannot run unseen, and those known by another name.
_covered: set[str] = set()
_renamed: set[str] = set()
_jobs: set[str] = set()


def note_covered(name: str) -> None:
    """For an adapter: whenever its framework runs this tool, it is seen, or is safe unseen."""
    _remember(_covered, name)


def note_job(name: str) -> None:
    """A job is recorded with no decorator, so it says nothing of the code that handed it off."""
    _remember(_jobs, name)


def _remember(names: set[str], name: str) -> None:
    if len(names) < _MAX_NAMES:
        names.add(name)


@dataclass
class _Request:
    """A model request of this run, until each call that its response asked for is settled."""

    turn: Turn
    call: ModelCall
    offered: list[str]
    calls_before: int
    unsettled: list[AskedCall] | None = None


class Coverage:
    """Of one run. Call it under the recorder's lock."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._open: list[_Request] = []
        self._used: set[int] = set()  # the calls that stand behind an ask already

    def note_request(self, turn: Turn, call: ModelCall) -> None:
        run, offered = self._run, offered_tools(call.body)
        if any(name not in run.offered for name in offered):
            run.offered = list(dict.fromkeys([*run.offered, *offered]))[:_MAX_IN_A_RUN]
        latest = _Request(turn, call, offered, len(run.calls))
        self._settle(latest)
        self._open.append(latest)

    def finish(self) -> None:
        """An ask that got no answer is an output tool's, unless no tool was offered at all."""
        if self._run.error is None:
            self._settle(None)
        self._open.clear()

    def _settle(self, latest: _Request | None) -> None:
        if {"max_calls", "own_fault"} & set(self._run.limits_hit):  # calls may be missing
            return
        for request in self._open:
            if request.unsettled is None and request.turn.asked:
                request.unsettled = list(request.turn.asked)
            # Those with a call of their own name go first, so that no other takes that call.
            if request.unsettled:
                request.unsettled = [a for a in request.unsettled if not self._by_name(request, a)]
        for request in self._open:
            for asked in list(request.unsettled or ()):
                result = _result_of(asked, request, latest) if latest else None
                if result is None and (latest or request.offered or asked.tool in process.tools):
                    continue
                assert request.unsettled
                request.unsettled.remove(asked)
                if not self._is_explained(request, asked, result, latest):
                    self._add(asked.tool[:_MAX_NAME])
        self._open = [each for each in self._open if each.unsettled or each.turn.seconds is None]

    def _add(self, name: str) -> None:
        if name not in self._run.uncovered and len(self._run.uncovered) < _MAX_IN_A_RUN:
            self._run.uncovered.append(name)

    def _since(self, request: _Request) -> Iterator[tuple[int, Call]]:
        return enumerate(self._run.calls[request.calls_before :], request.calls_before)

    def _by_name(self, request: _Request, asked: AskedCall) -> bool:
        for index, call in self._since(request):
            if call.tool == asked.tool and index not in self._used and not call.handoff:
                self._used.add(index)
                _remember(_covered, asked.tool)
                return True
        return False

    def _is_explained(
        self,
        request: _Request,
        asked: AskedCall,
        result: ReturnedResult | None,
        later: _Request | None,
    ) -> bool:
        name, told = asked.tool, _text_of(result.content) if result else None
        for index, call in self._since(request):
            is_free = index not in self._used and call.parent not in self._used
            if is_free and _stands_behind(call, asked, told, request.offered):
                self._used.add(index)
                _remember(_renamed, name)
                return True
        known = process.tools.get(name)
        if name in _covered or _OUTPUT_TOOL.fullmatch(name):
            return True
        if (known and known.kind == "read") or (name in process.reads and not known):
            return True
        if result is None or told is None or later is None:
            return False
        if _HANDOFF.fullmatch(name) and _is_another_agent(request, later):
            return True
        if _NEVER_RAN.search(told[:1000]):
            return True
        # An error from a tool that we know nothing of may well come from inside it.
        made_up = bool(request.offered) and name not in request.offered
        may_be_refused = bool(known) or name in _renamed or made_up
        may_be_refused |= isinstance(asked.arguments, str)  # they were not JSON
        return may_be_refused and (result.is_error or bool(_REFUSED.search(told[:200])))


def _result_of(asked: AskedCall, request: _Request, later: _Request) -> ReturnedResult | None:
    before, now = messages_of(request.call.body), messages_of(later.call.body)
    results = list(tool_results(later.call.body))[::-1]
    if found := next((each for each in results if asked.id and each.id == asked.id), None):
        return found
    # Without an id, only what has been added since can be the answer.
    earlier = list(tool_results(request.call.body))
    added = [each for each in results if results.count(each) > earlier.count(each)]
    if found := next((each for each in added if each.tool == asked.tool), None):
        return found
    ids = {each.id for each in request.turn.asked}
    nameless = [each for each in added[::-1] if not each.tool and not (each.id and each.id in ids)]
    goes_on = len(now) > len(before) and now[:1] == before[:1]
    if nameless and goes_on:
        return nameless[min(request.turn.asked.index(asked), len(nameless) - 1)]
    # Some loops hand a result back as the user's words.
    if goes_on and not added and asked.tool in _text_of(now[-1]):
        return ReturnedResult("", asked.tool, now[-1])
    return None


def _is_another_agent(request: _Request, later: _Request) -> bool:
    first, second = (system_prompt(each.call.api, each.call.body) for each in (request, later))
    # Digits aside, since a prompt may hold the time.
    differ = re.sub(r"\d", "", first or "") != re.sub(r"\d", "", second or "")
    return differ or bool(later.offered and request.offered != later.offered)


def _stands_behind(call: Call, asked: AskedCall, told: str | None, offered: list[str]) -> bool:
    """Whether a call of another name is the tool that was asked for, and not just its helper."""
    if call.handoff:
        return bool(_HANDOFF.fullmatch(asked.tool)) or not asked.arguments
    if call.tool in _jobs:
        return call.tool.rpartition(".")[2] == asked.tool
    wanted, given = set(_values(asked.arguments)), set(_values(call.arguments))
    if call.saves:  # a saved history holds every tool's arguments, further down
        direct = call.arguments.values() if isinstance(call.arguments, dict) else ()
        return bool(wanted) and wanted <= {_letters(each) for each in direct}
    sample = list(itertools.islice(_values(call.result), _SAMPLED_VALUES))
    letters = _letters(told, None)
    is_told = bool(sample) and all(value in letters for value in sample)
    if call.kind in ("write", None):
        # One that the model knows by its own name is a helper here, as a mail after a refund is.
        return is_told or (call.tool not in offered and (bool(wanted & given) or not wanted))
    # A tool that writes by hand often begins with a declared read, for the same arguments.
    if is_told:
        return call.tool not in offered or wanted <= given
    if call.raised:
        return wanted <= given
    return wanted <= given and call.tool not in offered and (told is None or not sample)


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [item for key, item in value.items() if not key.startswith("$")]
    if isinstance(value, list):
        for item in value:
            yield from _values(item)
    elif value is not None and (letters := _letters(value)):
        yield letters


def _letters(value: Any, most: int | None = _SAMPLED_LETTERS) -> str:
    """What stays the same whether a value is written by `json.dumps`, `str` or a template."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value)[: most and most * 4]
    return re.sub(r"\\[nrt]|[\W_]", "", text).lower()[:most]


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return _JSON_ESCAPE.sub(lambda found: chr(int(found[1], 16)), content)
    if isinstance(content, dict):
        return " ".join(f"{key} {_text_of(item)}" for key, item in content.items())
    return " ".join(map(_text_of, content)) if isinstance(content, list) else str(content)
