"""How a shadow process answers a tool call: from the tape, by simulation, or by a live read."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any
from uuid import UUID

from dryrun.codec._annotations import decode
from dryrun.codec._exceptions import rebuild
from dryrun.codec._values import revive
from dryrun.replay._faults import error_of
from dryrun.replay._plausible import empty, is_vague, plausible
from dryrun.replay._shapes import swapped
from dryrun.replay._tape import Tape
from dryrun.runtime._errors import NotOnTape
from dryrun.runtime._process import log, process
from dryrun.runtime._recorder import Invocation, Recorder, current_run
from dryrun.runtime._tool import Answer, Tool
from dryrun.tools._merging import are_a_pair, may_change, merged
from shadow_core.asks import is_pause
from shadow_core.replay import Fault
from shadow_core.run import Call


def answer_in_shadow(invocation: Invocation) -> Answer:
    recorder = invocation.recorder
    if recorder and recorder.tape:
        with recorder.lock:
            return ReplayedCall(invocation, recorder, recorder.tape).answer()
    if not invocation.writes:
        return Answer("live")
    if recorder is None and invocation.kind == "write" and current_run.get():
        process.count("writes_after_a_run")  # caused by a request, yet in no comparison
    if recorder is None and process.count("writes_outside_a_run") == 1:
        log.warning("%r was called outside any run: simulated, not recorded", invocation.tool.name)
    return simulated_answer(invocation)


def simulated_answer(invocation: Invocation, like: Answer | None = None) -> Answer:
    tool, arguments = invocation.tool, invocation.arguments

    def produce() -> Any:
        if tool.validate:
            try:
                tool.validate(arguments)
            except Exception:
                invocation.call.outcome = "invalid"
                raise
        if like:
            return like.value
        if tool.simulate:
            return tool.simulate(arguments)
        return None if tool.saves and tool.returns is Any else plausible(tool.returns, arguments)

    return Answer("simulated", produce=produce)


def recorded_answer(tool: Tool, entry: Call) -> Answer | None:
    """The entry as an answer, unless its result cannot be had in this version's type."""
    if entry.omitted:
        return None
    error = rebuild(entry.raised) if entry.raised else None
    if error and entry.result is None:
        return Answer("tape", error=error)
    try:
        if tool.decode:
            value = tool.decode(revive(entry.result, {}, {}))
        else:
            value = decode(entry.result, entry.types, tool.returns)
    except Exception:
        process.count("tape_undecodable")
        return None
    return Answer("tape", value, error, rejected=entry.outcome == "rejected")


class ReplayedCall:
    def __init__(self, invocation: Invocation, recorder: Recorder, tape: Tape) -> None:
        self.invocation, self.recorder, self.tape = invocation, recorder, tape
        self.tool, self.call = invocation.tool, invocation.call
        self.live_reads = bool(recorder.envelope and recorder.envelope.live_reads)

    def answer(self) -> Answer:
        fault = self._fault()
        self.call.fault = fault.kind if fault else None
        if fault and (error := error_of(fault, self.tool.name)):
            return Answer("simulated", error=error)
        if fault and fault.kind == "empty":
            return Answer("simulated", self._empty_result())
        if self.invocation.kind == "state":
            answer = self._save() if self.invocation.writes else self._load()
        else:
            answer = self._write() if self.invocation.writes else self._read()
        answer.delay = fault.seconds if fault else 0.0
        return answer

    def _fault(self) -> Fault | None:
        if not self.recorder.faults:
            return None
        run, call = self.recorder.run, self.call
        asked_together = call.turn is not None and len(run.turns[call.turn].asked) > 1
        overlaps = any(
            other.outcome == "unfinished" and other.parent == call.parent and other is not call
            for other in run.calls
        )
        return self.recorder.faults.draw(
            {call.tool, self.tape.group(call.tool), *self.tape.policy(call.tool).aliases},
            state=self.invocation.kind == "state",
            parallel=asked_together or overlaps,
            turn=call.turn,
        )

    def _empty_result(self) -> Any:
        """An empty result, shaped like the annotation or else like the primary's results."""
        results = (self.tape.calls[index].result for index in self.tape.entries(self.tool.name))
        like = next((type(result) for result in results if result is not None), str)
        if self.tool.decode is None:
            return empty(like if self.tool.returns is Any else self.tool.returns)
        shapes: list[Any] = [empty(like), "", {}, []]
        for nothing in shapes:
            with contextlib.suppress(Exception):
                return self.tool.decode(nothing)
        return None

    def _use_entry(self, index: int) -> None:
        """Use an entry. The calls made inside it will not happen here, so they come along."""
        self.tape.use(index)
        self._copy_inside(index, self.invocation.index)

    def _copy_inside(self, entry: int, parent: int | None) -> None:
        for index in self.tape.inside(entry):
            self.tape.use(index)
            inner = self.tape.calls[index]
            copy = dataclasses.replace(inner, source="tape", parent=parent, ended=None, seconds=0.0)
            self._copy_inside(index, self.recorder.add(copy))

    def _from_tape(self, index: int | None, theirs: Any = None) -> Answer | None:
        """`theirs` are the primary's arguments, where they have its ids in place of this run's."""
        entry = None if index is None else self.tape.calls[index]
        if entry and theirs is not None and theirs is not self.call.arguments:
            result = swapped(entry.result, theirs, self.call.arguments)
            entry = dataclasses.replace(entry, result=result)
        answer = recorded_answer(self.tool, entry) if entry else None
        if answer and index is not None:
            self._use_entry(index)
        return answer

    def _read(self) -> Answer:
        # Turns and writes inside a read are the agent's own behaviour, which is under test. A
        # sub-agent reads through tools of its own, and each of those misses or taints for itself.
        if self.tape.shows_sub_agent(self.tool.name):
            return Answer("live")
        index = self.tape.find_read(self.tool.name, self.call.arguments)
        always_runs = not (self.tool.tape and self.tape.policy(self.tool.name).tape)
        delegated = index is not None and self.tape.calls[index].delegated
        if not (self.live_reads and (always_runs or delegated)) and (
            answer := self._from_tape(index)
        ):
            return answer
        if not self.live_reads:
            error = NotOnTape(f"this call of {self.tool.name} is not on the tape")
            return Answer("simulated", error=error)
        self.recorder.run.tainted |= self.tape.anyone_wrote
        return Answer("live")

    def _write(self) -> Answer:
        index = self.tape.find_write(self.tool.name, self.call.arguments)
        answer = None
        if index is None:
            # Its body pauses for a person, and is taken to do so with these arguments too.
            like = self.tape.next_entry(self.tool.name)
            if like is not None and is_pause(self.tape.calls[like]):
                answer = self._from_tape(like)
        else:
            entry = self.tape.calls[index]
            if self.tape.has_made_earlier_writes(index):
                answer = recorded_answer(self.tool, entry)
            # Out of order it gets no recorded result, but it is still the primary's write.
            if answer or entry.outcome == "ok":
                self._use_entry(index)
            if answer and entry.outcome == "invalid":
                self.call.outcome = "invalid"
        return answer or simulated_answer(self.invocation, self._example_answer())

    def _example_answer(self) -> Answer | None:
        """A result of the shape that the agent's code is known to cope with."""
        if self.tool.declared and self.tool.simulate:
            return None
        arguments = self.call.arguments
        if example := self.tape.example_of(self.tool.name):
            result = swapped(example.result, example.arguments, arguments)
            example = dataclasses.replace(example, result=result)
        elif self.live_reads and not self.tool.simulate and is_vague(self.tool.returns):
            example = process.result_shapes.example(self.tool.name, arguments)
        return recorded_answer(self.tool, example) if example else None

    def _save(self) -> Answer:
        if self.tool.kind is None:  # it may as well be a load, so only its own arguments will do
            index = self.tape.find_load(self.tool.name, self.call.arguments, earliest=False)
            return self._from_tape(index) or simulated_answer(self.invocation)
        self.tape.held.append((self.tool.name, self.invocation.arguments))
        if self.tool.declared and self._keeps_memory():
            self.recorder.memory.saves.append((self.tool.name, dict(self.invocation.arguments)))
        index = None if self.tool.simulate else self.tape.find_save(self.tool.name)
        return self._from_tape(index) or simulated_answer(self.invocation)

    def _keeps_memory(self) -> bool:
        envelope = self.recorder.envelope
        return self.recorder.memory.is_carried or bool(envelope and envelope.keep_memory)

    def _load(self) -> Answer:
        memory = self.recorder.memory
        if not (self.tool.declared and self._keeps_memory()):
            return self._taped_load()
        answer = self._own_load() if memory.is_carried else None
        memory.loads.setdefault(memory.key_of(self.call), (self.call, len(memory.saves)))
        return answer or self._taped_load()

    def _own_load(self) -> Answer | None:
        """What an earlier replay of this conversation loaded, with its saves since."""
        memory, tool, given = self.recorder.memory, self.tool, self.invocation.arguments
        first, seen = memory.loads.get(memory.key_of(self.call), (None, 0))
        key = {k: v for k, v in given.items() if isinstance(v, str | int | UUID)}
        loads = {call.tool for call, _ in memory.loads.values()}
        is_authors = tool.merge and not isinstance(tool.merge, functools.partial)
        saves = [s for s in memory.saves[seen:] if is_authors or may_change(tool.name, s[0], loads)]
        if first and first.outcome != "unfinished":
            before = recorded_answer(tool, first)
        else:  # as when the conversation was new, and had nothing to load
            address = next(iter(key.values()), None)
            is_taped = (
                self.tape.find_load(tool.name, self.call.arguments, earliest=True) is not None
            )
            is_saved = any(
                address in saved.values() and (are_a_pair(tool.name, name) or not is_taped)
                for name, saved in saves
            )
            nothing = None if tool.returns is Any else empty(tool.returns)
            before = Answer("tape", nothing) if key and is_saved else None
        if before is None or not saves:
            return before
        merge = tool.merge if tool.merge and is_authors else functools.partial(merged, key)
        return _with_saves(Answer("tape", before.value), merge, saves)

    def _taped_load(self) -> Answer:
        tape, tool, run = self.tape, self.tool, self.recorder.run
        ours = self.call.arguments
        theirs = tape.with_primary_ids(tool.name, ours) if tool.declared else ours
        index = tape.find_load(tool.name, theirs, earliest=tool.merge is not None)
        again = tape.was_loaded(tool.name, theirs)
        answer = self._from_tape(index, theirs)
        if answer is None or index is None:
            if self.live_reads:
                merges_itself = tool.merge and not tool.declared  # as an adapter does
                own_saves = [] if merges_itself else [call for call in run.calls if call.saves]
                run.tainted |= tape.is_changed_by_saves(ours, own_saves)
                return Answer("live")
            nothing = tool.simulate or (lambda _: empty(tool.returns))
            return self._merged(Answer("simulated", nothing(self.invocation.arguments)), 0)
        saves_seen = tape.saves_before(index)
        if saves_seen > len(tape.held):
            run.tainted = True
        elif again and tool.merge is None:
            run.tainted |= not tape.saved_alike(index, [call for call in run.calls if call.saves])
        return self._merged(answer, saves_seen)

    def _merged(self, answer: Answer, saves_seen: int) -> Answer:
        merge, saves = self.tool.merge, self.tape.held[saves_seen:]
        return answer if merge is None or answer.error else _with_saves(answer, merge, saves)


def _with_saves(answer: Answer, merge: Callable[..., Any], saves: list[tuple[str, Any]]) -> Answer:
    def produce() -> Any:
        loaded = answer.value
        for name, arguments in saves:
            loaded = merge(loaded, name, arguments)
        return loaded

    return Answer(answer.source, produce=produce)
