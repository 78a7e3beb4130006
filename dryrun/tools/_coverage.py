"""Finds the tools that ran out of dryrun's sight.

The model asks for a tool, and a later request hands it the result. If no recorded call lies behind
that result, the tool is uncovered, and a shadow process would run it for real.
"""

import enum
import functools
import itertools
import re
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from dryrun.runtime._process import process
from dryrun.tools._tool_words import (
    ACKNOWLEDGED,
    HANDOFF,
    MAX_NAME,
    NEVER_RAN,
    OUTPUT,
    OUTPUT_TOOL,
    WRAPPING,
    actions_of,
    are_namesakes,
    is_helper,
    letters_of,
    reads_as_a_refusal,
    sounds_like_a_write,
    text_of,
    values_of,
    words_of,
)
from dryrun.tools._verbs import kind_of_name
from shadow_core.run import AskedCall, Call, Run, Turn
from shadow_core.wire import ModelCall, offered_tools, system_prompt
from shadow_core.wire.tool_results import ReturnedResult, messages_of, tool_results

K = TypeVar("K")
V = TypeVar("V")

_MAX_NAMES = 2000
_MAX_ANSWERS, _MAX_UNANSWERED = 10_000, 200
_MAX_IN_A_RUN = 200
_SAMPLED_VALUES = 8  # of a result, to find it in what the model was told
_TELLING_LETTERS = 6  # a shorter result may be in any text by chance
_UNIQUE_ID = 12  # a shorter one, like call_0, is used again in other conversations

# By the model's names for them: tools that cannot run unseen, and those known by another name.
_covered: set[str] = set()
_renamed: set[str] = set()
_jobs: set[str] = set()
_renamed_reads: set[str] = set()
# What covered calls were answered with, which a cache may give again.
_answers: OrderedDict[int, None] = OrderedDict()
# Asks that ended a run with no call behind them, by id and by name.
_unanswered: OrderedDict[str, AskedCall] = OrderedDict()


def note_covered(name: str) -> None:
    """For an adapter: whenever its framework runs this tool, it is seen, or is safe unseen."""
    _remember(_covered, name)


def note_job(name: str) -> None:
    """A job is recorded with no decorator, so it says nothing of the code that handed it off."""
    _remember(_jobs, name)


def _remember(names: set[str], name: str) -> None:
    if len(names) < _MAX_NAMES:
        names.add(name)


def _keep(latest: OrderedDict[K, V], key: K, value: V, most: int) -> None:
    latest[key] = value
    if len(latest) > most:
        latest.popitem(last=False)


@dataclass
class _Request:
    """A model request of this run, until each call that its response asked for is settled."""

    turn: Turn
    call: ModelCall
    offered: list[str]
    calls_before: int
    unsettled: list[AskedCall] | None = None


@dataclass
class _Ask:
    asked: AskedCall
    request: _Request
    result: ReturnedResult | None

    @functools.cached_property
    def told(self) -> str | None:
        return text_of(self.result.content) if self.result else None

    @functools.cached_property
    def letters(self) -> str:
        return letters_of(self.told, None)

    @property
    def action(self) -> str:
        """The tool's name, and for a dispatcher what it was asked to do."""
        return " ".join([self.asked.tool, *actions_of(self.asked)])[:MAX_NAME]

    @property
    def answer(self) -> int:
        return hash((self.asked.tool, str(self.asked.arguments), self.told))

    def settle(self) -> None:
        if left := self.request.unsettled:
            left[:] = [each for each in left if each is not self.asked]


class _Match(enum.IntEnum):
    NONE = 0
    LIKELY = 1
    SURE = 2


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
        if _unanswered:
            self._settle_earlier_runs(latest)
        self._settle(latest)
        self._open.append(latest)

    def finish(self) -> None:
        """An ask that got no answer is an output tool's, unless no tool was offered at all."""
        if self._run.error is None:
            self._settle(None)
        self._open.clear()

    def _lacks_calls(self) -> bool:
        return bool({"max_calls", "own_fault"} & set(self._run.limits_hit))

    def _settle(self, latest: _Request | None) -> None:
        if self._lacks_calls():
            return
        waiting: list[_Ask] = []
        for request in self._open:
            if request.unsettled is None and request.turn.asked:
                request.unsettled = list(request.turn.asked)
            for asked in request.unsettled or ():
                result = _result_of(asked, request, latest) if latest else None
                waiting.append(_Ask(asked, request, result))
        # The surest matches go first, so that no other ask takes their calls.
        waiting = [ask for ask in waiting if not self._by_name(ask)]
        due = [ask for ask in waiting if ask.result or latest is None]
        for least in (_Match.SURE, _Match.LIKELY):
            due = [ask for ask in due if not self._by_another_name(ask, least)]
        for ask in due:
            ask.settle()
            asked = ask.asked
            if ask.result or not (ask.request.offered or asked.tool in process.tools):
                if not _is_excused(ask, latest):
                    self._add(asked.tool[:MAX_NAME])
            elif not (_is_known(asked.tool) or _needs_no_result(asked, ask.request)):
                for key in filter(None, (asked.id, asked.tool)):  # a result may lack the id
                    _keep(_unanswered, key, asked, _MAX_UNANSWERED)
        self._open = [each for each in self._open if each.unsettled or each.turn.seconds is None]

    def _settle_earlier_runs(self, latest: _Request) -> None:
        """Some loops run a tool, answer the user, and tell the model only in the next request."""
        for result in () if self._lacks_calls() else tool_results(latest.call.body):
            key = result.id or result.tool
            if (asked := _unanswered.get(key)) is None:
                continue
            if len(key) < _UNIQUE_ID and asked.tool not in text_of(messages_of(latest.call.body)):
                continue
            _unanswered.pop(key, None)
            # It may have waited for the user's approval, and so have run in this request.
            ask = _Ask(asked, _Request(latest.turn, latest.call, latest.offered, 0), result)
            if self._by_another_name(ask, _Match.LIKELY) or _is_known(asked.tool):
                continue
            if not (_is_excused(ask, latest) or _is_refusal(ask)):
                self._add(asked.tool[:MAX_NAME])

    def _add(self, name: str) -> None:
        if name not in self._run.uncovered and len(self._run.uncovered) < _MAX_IN_A_RUN:
            self._run.uncovered.append(name)

    def _since(self, request: _Request) -> Iterator[tuple[int, Call]]:
        return enumerate(self._run.calls[request.calls_before :], request.calls_before)

    def _by_name(self, ask: _Ask) -> bool:
        name = ask.asked.tool
        named = [
            (index, call)
            for index, call in self._since(ask.request)
            if call.tool == name and index not in self._used and not call.handoff
        ]
        if not named:
            return False
        index, call = named[0]
        # A write may be covered on one path and not on another, so each call of it must show.
        _remember(_renamed if call.kind == "write" else _covered, name)
        self._take(ask, index, call)
        return True

    def _by_another_name(self, ask: _Ask, least: _Match) -> bool:
        for index, call in self._since(ask.request):
            is_free = index not in self._used and call.parent not in self._used
            if is_free and _match(call, ask) >= least:
                _remember(_renamed, ask.asked.tool)
                if call.kind == "read" and least is _Match.SURE:
                    _remember(_renamed_reads, ask.action)
                self._take(ask, index, call)
                return True
        return False

    def _take(self, ask: _Ask, index: int, call: Call) -> None:
        self._used.add(index)
        ask.settle()
        if call.kind != "read" and ask.result:
            _keep(_answers, ask.answer, None, _MAX_ANSWERS)


def _is_known(name: str) -> bool:
    """Whether this process has a covered function for the tool, as `issue_refund` for `refund`."""
    if name in process.tools or name in _covered or name in _renamed:
        return True
    words = words_of(name)
    return any(
        tool.kind == "write" and are_namesakes(words, words_of(other))
        for other, tool in list(process.tools.items())
    )


def _is_excused(ask: _Ask, later: _Request | None) -> bool:
    """Whether an ask with no call behind it changed nothing."""
    asked, request, name = ask.asked, ask.request, ask.asked.tool
    known = process.tools.get(name)
    if name in _covered or OUTPUT_TOOL.fullmatch(name):
        return True
    if (known and known.kind == "read") or (name in process.reads and not known):
        return True
    if ask.action in _renamed_reads:  # it may have come from a cache
        return True
    if ask.told is None or later is None:
        return False
    if HANDOFF.fullmatch(name) and _is_another_agent(request, later):
        return True
    if NEVER_RAN.search(ask.told[:1000]) or ask.answer in _answers:
        return True
    # An error from a tool that we know nothing of may well come from inside it.
    made_up = bool(request.offered) and name not in request.offered
    not_json = isinstance(asked.arguments, str)
    return (made_up or not_json or _is_known(name)) and _is_refusal(ask)


def _is_refusal(ask: _Ask) -> bool:
    if ask.result is None or ask.result.is_error:
        return ask.result is not None
    return reads_as_a_refusal(ask.told or "", ask.asked.tool)


def _needs_no_result(asked: AskedCall, request: _Request) -> bool:
    """Whether it may be an output tool, a handoff or a read, so that weak signs do not count."""
    name = asked.tool
    if HANDOFF.fullmatch(name) or any(map(OUTPUT.fullmatch, words_of(name))):
        return True
    if sounds_like_a_write(asked):
        return False
    choices = ("tool_choice", "function_call", "toolConfig")
    is_forced = any(name in text_of(request.call.body.get(key)) for key in choices)
    return is_forced or name[:1].isupper() or kind_of_name(name) != "unknown"


def _result_of(asked: AskedCall, request: _Request, later: _Request) -> ReturnedResult | None:
    results = list(tool_results(later.call.body))
    if found := next((each for each in results[::-1] if asked.id and each.id == asked.id), None):
        return found
    # Without an id, only what has been added since can be the answer, in the order of the asks.
    added, asks = results, request.turn.asked
    for each in tool_results(request.call.body):
        if each in added:
            added.remove(each)
    place = next((i for i, each in enumerate(asks) if each is asked), 0)
    if named := [each for each in added if each.tool == asked.tool]:
        return named[min(sum(each.tool == asked.tool for each in asks[:place]), len(named) - 1)]
    if not (since := _messages_since(request, later)):
        return None
    ids = {each.id for each in asks}
    if nameless := [each for each in added if not each.tool and not (each.id and each.id in ids)]:
        return nameless[min(place, len(nameless) - 1)]
    # Some loops hand a result back as the user's words.
    if added or OUTPUT.fullmatch(asked.tool):  # any sentence may hold a word like "answer"
        return None
    said = [each for each in since if each.get("role") not in (None, "assistant", "model")]
    if naming := [each for each in said or since[-1:] if asked.tool in text_of(each)]:
        return ReturnedResult("", asked.tool, naming)
    if said and not _needs_no_result(asked, request):
        return ReturnedResult("", asked.tool, said)
    return None


def _messages_since(request: _Request, later: _Request) -> list[dict[str, Any]]:
    """Empty if the later request is of another conversation."""
    before, now = _conversation(request.call.body), _conversation(later.call.body)
    if later.call.body.get("previous_response_id"):
        return now
    if now[:1] == before[:1] and len(now) > len(before):
        return now[len(before) :]
    # The history may have been trimmed.
    return now[len(now) - now[::-1].index(before[-1]) :] if before and before[-1] in now else []


def _conversation(body: dict[str, Any]) -> list[dict[str, Any]]:
    """Without the system prompt, which may hold the time."""
    if isinstance(text := body.get("input"), str):
        return [{"role": "user", "content": text}]
    messages = messages_of(body)
    return list(itertools.dropwhile(lambda m: m.get("role") in ("system", "developer"), messages))


def _is_another_agent(request: _Request, later: _Request) -> bool:
    first, second = (system_prompt(each.call.api, each.call.body) for each in (request, later))
    # Digits aside, since a prompt may hold the time.
    differ = re.sub(r"\d", "", first or "") != re.sub(r"\d", "", second or "")
    return differ or bool(later.offered and request.offered != later.offered)


def _match(call: Call, ask: _Ask) -> _Match:
    """Whether a call of another name is the tool that was asked for, and not just its helper."""
    asked, told, is_offered = ask.asked, ask.told, call.tool in ask.request.offered
    wanted, given = set(values_of(asked.arguments)), set(values_of(call.arguments))
    sample = list(itertools.islice(values_of(call.result), _SAMPLED_VALUES))
    is_told = bool(sample) and all(value in ask.letters for value in sample)
    sure = False
    if call.handoff:
        likely = bool(HANDOFF.fullmatch(asked.tool)) or not asked.arguments
    elif call.tool in _jobs:
        sure = likely = call.tool.rpartition(".")[2] == asked.tool
    elif call.saves:  # a saved history holds every tool's arguments, further down
        direct = call.arguments.values() if isinstance(call.arguments, dict) else ()
        likely = bool(wanted) and wanted <= {letters_of(each) for each in direct}
    elif call.tool in actions_of(asked):  # the model asked a dispatcher for it
        sure = likely = True
    elif call.kind in ("write", None):
        own = "".join(value for value in sample if value not in wanted)
        sure = is_told and len(own) >= _TELLING_LETTERS and not ACKNOWLEDGED.fullmatch(own)
        # One that the model knows by its own name is a helper here, as a mail after a refund is.
        likely = not is_offered and _is_same_write(call, ask, wanted, given)
    elif sounds_like_a_write(asked):  # one that writes by hand often reads before and after
        likely = False
    elif is_told:
        sure = likely = not is_offered or wanted <= given
    else:
        is_silent = not is_offered and (told is None or not sample)
        likely = wanted <= given and (bool(call.raised) or is_silent)
    return _Match.SURE if sure else _Match.LIKELY if likely else _Match.NONE


def _is_same_write(call: Call, ask: _Ask, wanted: set[str], given: set[str]) -> bool:
    ours, theirs = words_of(ask.asked.tool), words_of(call.tool)
    said = "".join(word for word in words_of(ask.told or "") if not WRAPPING.fullmatch(word))
    returned = "".join(words_of(text_of(call.result)))
    is_handed_on = ask.told is not None and said.replace("null", "none") == returned
    if is_helper(ours, theirs):
        return is_handed_on and not ACKNOWLEDGED.fullmatch(said) and wanted <= given
    # A tool's own function is given all that the model sent, unless a wrapper converts some.
    if wanted <= given or (is_handed_on and call.result is not None):
        return True
    return bool(wanted & given) and (is_handed_on or are_namesakes(ours, theirs))
