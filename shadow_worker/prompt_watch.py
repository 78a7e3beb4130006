"""Tells when a new process asks another model, or has another prompt, under the same version.

A candidate's prompt is known by how it differs from the primary's for the same request, which
cancels a date or a name that both hold. Only what was in every such difference, or in none, counts.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from shadow_core.changes import likeness
from shadow_core.model_requests import Setup, tool_name
from shadow_core.record import Record
from shadow_core.run import Run
from shadow_core.traffic import Mirrored

_SURE = 10  # conversations, after which a prompt that never varied is taken to be fixed
_REPEATS = 3  # conversations that must show one surprise, where the prompt varies
_MAX_DOUBT = 10  # requests for which an open doubt holds the pass
_MAX_STEPS = 50
_MAX_MARKS = 2000  # of one step
_MAX_PROCESSES = 200
_MAX_SETUPS = 10  # of one run
_ANCHOR_WORDS = 100
_MAX_REQUEST = 2**15
_WORD = re.compile(r"[\u3000-\u9fff]|\w+")
_CALENDAR = (
    "january|february|march|april|may|june|july|august|september|october|november|december"
    "|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec"
)
_TIME = re.compile(
    r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d{1,4}[-/.年]\d\d?[-/.月]\d{1,4}[t日]?"
    r"|\d\d?:\d\d[\d:.]*(?:z| ?[ap]m)?|\b1\d{9}[\d.]*|\b20[2-9]\d\b"
    rf"|(?:\b\d\d?\w{{0,2}} (?:of )?)?\b(?:{_CALENDAR})\b\.?(?: \d\d?(?:st|nd|rd|th)?\b)?"
    r"|\b(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b"
    r"|\b(?:morning|afternoon|evening)\b"
)


@dataclass(slots=True)
class Asked:
    """One step of one request. Words are kept as numbers, since a prompt may hold users' data."""

    tools: int
    anchor: list[int]  # a sample of the primary's words; empty for a run's first step
    marks: set[int]  # the models, and each word that the candidate has more or less often
    own: set[int]  # those marks that cannot have come from this request


@dataclass(slots=True)
class Step(Record):
    """What the candidate has asked where the primary had one prompt."""

    tools: int
    anchor: list[int]
    always: list[int]
    ever: list[int]
    conversations: list[int] = field(default_factory=list)  # the first few
    processes: list[str] = field(default_factory=list)  # that have asked it so
    doubt: list[int] = field(default_factory=list)  # what every new process has done otherwise
    doubters: list[int] = field(default_factory=list)  # in these conversations

    @property
    def is_fixed(self) -> bool:
        return len(self.conversations) >= _SURE and len(self.ever) == len(self.always)

    def surprise(self, asked: Asked) -> set[int]:
        is_full = len(self.ever) >= _MAX_MARKS
        return ({*self.always} - asked.marks) | (set() if is_full else asked.own - {*self.ever})

    def knows(self, asked: Asked, seen: "Sighting") -> bool:
        is_counted = len(self.conversations) >= _SURE or seen.conversation in self.conversations
        return is_counted and {*seen.processes} <= {*self.processes} and not self.surprise(asked)

    def learn(self, asked: Asked, conversation: int, processes: list[str]) -> None:
        self.always = [each for each in self.always if each in asked.marks]
        self.ever = sorted({*self.ever, *asked.own})[:_MAX_MARKS]
        if len(self.conversations) < _SURE and conversation not in self.conversations:
            self.conversations.append(conversation)
        self.processes = _with(self.processes, processes)


@dataclass(slots=True)
class PromptWatch(Record):
    """One for each pair."""

    steps: list[Step] = field(default_factory=list)
    processes: list[str] = field(default_factory=list)  # the candidate's, that have replayed
    earlier: list[str] = field(default_factory=list)  # from before the evidence restarted
    doubt_left: int = 0
    ended_by: list[str] = field(default_factory=list)  # the processes that asked otherwise

    def has_news(self, seen: "Sighting") -> bool:
        """False if `see` would change nothing, and answer `same`."""
        if self.ended_by or self.doubt_left or seen.processes[0] not in self.processes:
            return True
        steps = [(self._step_for(each), each) for each in seen.steps]
        return bool({*seen.processes} & {*self.earlier}) or not all(
            step.knows(asked, seen) if step else len(self.steps) >= _MAX_STEPS
            for step, asked in steps
        )

    def see(self, seen: "Sighting") -> Literal["same", "changed", "earlier"]:
        """`earlier`: the run belongs to the evidence from before the restart."""
        if self.ended_by:
            return "changed"
        known = [(self._step_for(each), each) for each in seen.steps]
        if {*seen.processes} & {*self.earlier}:
            if any(step and {*step.always} - asked.marks for step, asked in known):
                return "earlier"
            if any(step and step.is_fixed and step.surprise(asked) for step, asked in known):
                return "earlier"
            self.earlier = [each for each in self.earlier if each not in seen.processes]
        self.doubt_left = max(0, self.doubt_left - 1)
        for step, asked in known:
            if step is None and len(self.steps) < _MAX_STEPS:
                marks = sorted(asked.own)[:_MAX_MARKS]
                self.steps.append(step := Step(asked.tools, asked.anchor, marks, marks))
            elif step and self._doubts(step, asked, seen):
                continue
            if step:
                step.learn(asked, seen.conversation, seen.processes)
        if not any(step.doubt for step in self.steps):
            self.doubt_left = 0
        self.processes = _with(self.processes, seen.processes[:1])
        return "changed" if self.ended_by else "same"

    def _doubts(self, step: Step, asked: Asked, seen: "Sighting") -> bool:
        if {*seen.processes} <= {*step.processes}:
            return False
        surprise = step.surprise(asked)
        if step.doubt:
            surprise &= {*step.doubt}
        if not surprise:
            step.doubt, step.doubters = [], []
            return False
        step.doubt = sorted(surprise)[:_MAX_MARKS]
        step.doubters = sorted({*step.doubters, seen.conversation})
        self.doubt_left = _MAX_DOUBT
        is_candidate = seen.processes[0] not in step.processes
        if len(step.doubters) >= (1 if step.is_fixed and is_candidate else _REPEATS):
            self.ended_by = seen.processes
        return True

    def _step_for(self, asked: Asked) -> Step | None:
        def shared(step: Step) -> float:
            both = len({*step.anchor} & {*asked.anchor})
            either = len({*step.anchor, *asked.anchor})
            return (both / either if either else 1.0) if step.tools == asked.tools else 0.0

        best = max(self.steps, key=shared, default=None)
        return best if best and shared(best) >= 0.6 else None

    def retired(self) -> list[str]:
        every = (name for step in self.steps for name in step.processes)
        return [name for name in _with(self.earlier, [*every]) if name not in self.ended_by]

    def why_wait(self, answering: str | None) -> str | None:
        """`answering` is the process that gave the candidate's latest handshake."""
        starts = {each.partition("-")[0] for each in self.processes}
        is_new = answering and starts and answering.partition("-")[0] not in starts
        if self.ended_by or self.doubt_left or is_new:
            return (
                "an agent has a new process, and the next replays will show whether it asks the "
                "same model with the same prompt"
            )
        return None


@dataclass(slots=True)
class Sighting:
    processes: list[str]  # the candidate's, and then the primary's
    conversation: int
    steps: list[Asked]


def sighting_of(mirrored: Mirrored, primary: Run, candidate: Run) -> Sighting | None:
    if not candidate.process:
        return None
    request = mirrored.request
    results = (str(call.result)[:_MAX_REQUEST] for call in primary.calls if call.kind == "state")
    sent = [request.target, str(request.headers), request.body[:_MAX_REQUEST].decode("latin-1")]
    said = {*_WORD.findall(" ".join((*sent, *results)).lower())}
    steps = [_asked(*each, said) for each in _counterparts(primary, candidate)]
    conversation = _number(mirrored.conversation or mirrored.id)
    return Sighting([candidate.process, primary.process or ""], conversation, steps)


def _setups(run: Run) -> list[Setup]:
    if run.requests:
        return run.requests.setups[:_MAX_SETUPS]
    return [Setup("", model=turn.model, system=run.system_prompt) for turn in run.turns[:1]]


def _counterparts(primary: Run, candidate: Run) -> Iterator[tuple[Setup, Setup, bool]]:
    """The first request of each, and each of the primary's with the candidate's most like it."""
    old, new = _setups(primary), _setups(candidate)
    if not (old and new):
        return
    yield old[0], new[0], True
    for index, ours in enumerate(old):
        if len(old) == len(new):
            yield ours, new[index], False
        elif likeness(ours, theirs := max(new, key=lambda each: likeness(ours, each))) >= 0.6:
            yield ours, theirs, False


def _asked(old: Setup, new: Setup, is_first: bool, said: set[str]) -> Asked:
    sample, changed = _compared(old.system or "", new.system or "")
    marks = {} if old.omitted or new.omitted else dict(changed)
    if old.model != new.model:
        marks[" "] = _number(f"{old.model} {new.model}")
    anchor = [] if is_first else list(sample)
    tools = 0 if is_first else _number(" ".join(sorted(map(tool_name, old.tools))))
    own = {mark for word, mark in marks.items() if word not in said}
    return Asked(tools, anchor, {*marks.values()}, own)


@lru_cache(maxsize=32)
def _compared(old: str, new: str) -> tuple[list[int], dict[str, int]]:
    """A sample of the old prompt's words, and a mark for each word whose count has changed."""
    before, after = _words(old), _words(new)
    changed = {word for word, _ in before.items() ^ after.items()}
    marks = {word: _number(f"{word}{after[word] - before[word]:+}") for word in changed}
    return sorted({0, *map(_number, before)})[:_ANCHOR_WORDS], marks


@lru_cache(maxsize=32)
def _words(prompt: str) -> Counter[str]:
    return Counter(_WORD.findall(_TIME.sub(" ", prompt.lower())))


def _number(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _with(known: list[str], names: list[str]) -> list[str]:
    if {*names} <= {*known}:
        return known
    return [*(each for each in known if each not in names), *dict.fromkeys(names)][-_MAX_PROCESSES:]
