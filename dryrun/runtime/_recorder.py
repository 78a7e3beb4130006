"""One run while it happens, and which run the current code belongs to."""

import contextlib
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, MutableMapping
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from typing import Any, NoReturn, TypeVar

from dryrun.codec._values import Encoder, TooLarge, TooSlow
from dryrun.replay._faults import Faults
from dryrun.replay._tape import Tape
from dryrun.runtime._errors import RunStopped
from dryrun.runtime._process import process
from dryrun.runtime._stalls import StallWatch
from dryrun.runtime._tool import Tool
from shadow_core.replay import Envelope
from shadow_core.run import Blocked, Call, ErrorKind, Run, RunError, ToolKind, Turn

T = TypeVar("T")

MAX_MESSAGE = 2000
_MAX_BLOCKED = 100
_TURNS_SEARCHED = 8
_TURN_FIELDS = [each.name for each in fields(Turn)]

current_run: ContextVar["Recorder | None"] = ContextVar("dryrun_run", default=None)
current_call: ContextVar["Invocation | None"] = ContextVar("dryrun_call", default=None)


@dataclass(slots=True)
class Invocation:
    """One call, from its start to its end."""

    tool: Tool
    arguments: Any  # as given; `call.arguments` is the copy as JSON
    kind: ToolKind  # after the code, the config and the tape have had their say
    call: Call
    recorder: "Recorder | None"  # None if the call is not being recorded
    enclosing: "Invocation | None"
    index: int | None = None  # of `call` in the run
    started: float = 0.0
    open: bool = True

    @property
    def writes(self) -> bool:
        """Whether running it could change something: a write or a save."""
        if self.kind == "state":
            # Only the config calls it state, and the config cannot tell a load from a save.
            return self.tool.saves or self.tool.kind is None
        return self.kind == "write"


@dataclass(slots=True)
class RunMemory:
    """What the agent can read back within one run. A test's snapshot copies it."""

    # Saves to a framework's memory, by the adapter's name for the store.
    stores: dict[str, dict[Any, Any]] = field(default_factory=dict)
    # By the id of a dict under `dryrun.state.store`: a replay's own copy, and the keys used so far.
    dict_copies: dict[int, MutableMapping[Any, Any]] = field(default_factory=dict)
    dict_keys: dict[int, set[Hashable]] = field(default_factory=dict)
    # By the same id, the keys whose entries the tape could not carry.
    lost_entries: set[tuple[int, Hashable]] = field(default_factory=set)
    used_tool_changes: set[int] = field(default_factory=set)  # entries of the tape
    # By the tool that called `dryrun.now()`: the primary's times, and those given so far.
    clocks: dict[str, tuple[list[float], list[float]]] = field(default_factory=dict)
    clock_behind: float = 0.0
    ids: tuple[str, Counter[tuple[str, str]]] | None = None  # `dryrun.uuid4()`'s seed and counts
    # Of declared state, for a later replay: each load's result, and how many of the saves it shows.
    loads: dict[str, tuple[Call, int]] = field(default_factory=dict)
    saves: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    is_carried: bool = False  # the run began with what an earlier replay had saved

    @staticmethod
    def key_of(load: Call) -> str:
        return repr((load.tool, load.arguments))


class Recorder:
    """Any thread may call it. Once it is closed, its run no longer changes."""

    def __init__(self, run_id: str, envelope: Envelope | None = None) -> None:
        self.run = Run(run_id, mode=process.settings.mode)
        self.envelope = envelope
        self.tape = Tape(envelope) if envelope else None
        self.faults = Faults(envelope) if envelope and envelope.faults else None
        self.limits = process.settings.limits
        if envelope and envelope.live_reads:  # a case must not depend on which ran before it
            process.result_shapes.learn(envelope.tape, self.limits.max_tools)
        self.request: Mapping[str, Any] = {}  # the ASGI scope or WSGI environ, if there is one
        self.mirrored = False  # the run is sent with its request, as a capture
        self.memory = RunMemory()
        self.credentials: list[tuple[str, str, str]] | None = None  # the request's, once looked for
        self.recorded_saves: set[tuple[str, str]] = set()  # to a framework's memory: name and key
        self.awaited_entries = 0  # handed to a thread, and not begun yet
        self.at_close: list[Callable[[], None]] = []  # each may still add calls
        self.scrub: Callable[[Run], None] | None = None  # takes credentials out, at the close
        self.folder: str | None = None  # the run's temporary folder, once it has asked for one
        self.size = 0
        self.closed = False
        self.stopped = False
        self.lock = threading.RLock()
        self._stalls = StallWatch() if envelope else None
        self.started = time.monotonic()
        self._turn_starts: dict[int, float] = {}
        self._parts: dict[Callable[..., Any], Any] = {}
        self._holds = 0
        self._on_release: Callable[[], object] | None = None

    def part(self, make: Callable[["Recorder"], T]) -> T:
        """The run's one instance of a class from a higher folder, made at first use."""
        with self.lock:
            if make not in self._parts:
                self._parts[make] = make(self)
            part: T = self._parts[make]
            return part

    @property
    def seconds_left(self) -> float:
        allowed = self.envelope.deadline if self.envelope else float("inf")
        return allowed - (time.monotonic() - self.started)

    def hit(self, limit: str) -> None:
        process.count(f"limit_{limit}")
        if limit not in self.run.limits_hit and not self.closed:
            self.run.limits_hit.append(limit)

    def fail(self, kind: ErrorKind, message: str) -> None:
        """The first error stands, since later ones tend to follow from it."""
        if self.run.error is None and not self.closed:
            self.run.error = RunError(kind, message[:MAX_MESSAGE])

    def stop(self, kind: ErrorKind, message: str) -> None:
        """End a replay: whatever it still tries raises RunStopped."""
        self.fail(kind, message)
        self.stopped = True

    def time_out(self) -> None:
        assert self.envelope
        self.stop("timeout", f"still running after {self.envelope.deadline:g} s")

    def check(self) -> None:
        if self.envelope and not self.stopped and self.seconds_left <= 0:
            self.time_out()
        if self.stopped:
            raise RunStopped(self.run.error.message if self.run.error else "the replay has ended")

    def _stop_at_cap(self, message: str) -> NoReturn:
        self.stop("turn_cap", message)
        raise RunStopped(message)

    def start_turn(self) -> Turn:
        turn = Turn(error="unfinished")
        with self.lock:
            self.check()
            if self.envelope and len(self.run.turns) >= self.envelope.max_turns:
                self._stop_at_cap(f"asked for more than {self.envelope.max_turns} turns")
            if len(self.run.turns) >= self.limits.max_calls:
                self.hit("max_calls")
            elif not self.closed:
                self.run.turns.append(turn)
                self._turn_starts[id(turn)] = time.monotonic()
                mark_delegated(enclosing_call())
        return turn

    def finish_turn(self, turn: Turn, parsed: Turn) -> None:
        with self.lock:
            started = self._turn_starts.get(id(turn))
            if started is None or self.closed:
                return
            for name in _TURN_FIELDS:
                setattr(turn, name, getattr(parsed, name))
            if turn.seconds is None:
                turn.seconds = time.monotonic() - started
            if len(turn.text) > (room := self.room()):
                self.hit(self.tightest_limit())
                turn.text = turn.text[:room]
            self.size += len(turn.text)
            if turn.raw and len(turn.raw) > self.room():
                self.hit(self.tightest_limit())
                turn.raw = None
            self.size += len(turn.raw or "")

    def note_system_prompt(self, text: str | None) -> None:
        if text and self.run.system_prompt is None and not self.closed:
            self.run.system_prompt = text[: self.room()]
            self.size += len(self.run.system_prompt)

    def room(self) -> int:
        """The bytes that the next value may take."""
        left, most = self.limits.max_run_bytes - self.size, self.limits.max_value_bytes
        return most if left >= most else max(0, left)

    def tightest_limit(self) -> str:
        return "max_run_bytes" if self.room() < self.limits.max_value_bytes else "max_value_bytes"

    @property
    def copy_seconds(self) -> float:
        """How long one value may take to copy. Only a user's request is held to a time."""
        serves_user = self.envelope is None and process.intercept is None and not process.shadow
        return self.limits.max_recording_ms / 1000 if serves_user else float("inf")

    def note_too_large(self, error: TooLarge) -> None:
        self.hit("max_recording_ms" if isinstance(error, TooSlow) else self.tightest_limit())

    def copy_result(self, call: Call, result: Callable[[], Any]) -> None:
        """Give the call a copy of `result()` as JSON, or mark it omitted if that is too large."""
        encoder = Encoder(self.room(), self.copy_seconds)
        try:
            call.result = encoder.encode(result())
        except TooLarge as error:
            call.omitted = True
            self.note_too_large(error)
        else:
            call.types = encoder.types or None
            self.size += encoder.size

    def add(self, call: Call) -> int | None:
        """The call's index, or None if it is not recorded."""
        with self.lock:
            calls = self.run.calls
            if len(calls) >= self.limits.max_calls:
                self.hit("max_calls")
                if self.envelope:
                    self._stop_at_cap(f"made more than {self.limits.max_calls} tool calls")
                return None
            if self.closed:
                return None
            call.turn = self._turn_that_asked(call.tool)
            calls.append(call)
            return len(calls) - 1

    def _turn_that_asked(self, tool: str) -> int | None:
        turns = self.run.turns
        if not turns:
            return None
        for index in reversed(range(max(0, len(turns) - _TURNS_SEARCHED), len(turns))):
            for asked in turns[index].asked:
                if asked.tool == tool:
                    return index
        return len(turns) - 1

    def handoff(self, agent: str) -> None:
        self.add(Call(agent, {}, "read", handoff=True))

    def note_blocked(self, stopped: Blocked) -> None:
        with self.lock:
            if len(self.run.blocked) >= _MAX_BLOCKED:
                process.count("limit_max_blocked")
            elif not self.closed:
                self.run.blocked.append(stopped)

    def hold(self) -> None:
        with self.lock:
            self._holds += 1

    def release(self) -> None:
        with self.lock:
            self._holds -= 1
            callback = self._on_release if self._holds == 0 else None
        if callback:
            callback()

    def when_released(self, callback: Callable[[], object]) -> bool:
        """Whether the run is held open. If so, `callback` is called once it no longer is."""
        with self.lock:
            if self._holds:
                self._on_release = callback
            return self._holds > 0

    def responded(self) -> None:
        """A run's time is the user's wait, so work after the response does not count."""
        if self.run.seconds is None:
            self.run.seconds = time.monotonic() - self.started
            self.run.stalled = self._stalls.stop() if self._stalls else None

    def close(self) -> Run:
        with self.lock:
            self.responded()
            if (self.run.status or 0) >= 500:
                self.fail("status", f"answered {self.run.status}")
            while self.at_close and not self.stopped:
                with process.guard("state"), contextlib.suppress(RunStopped):
                    self.at_close.pop(0)()
            scrub, self.scrub = self.scrub, None
            if scrub:
                scrub(self.run)
            if self.envelope is None or self.envelope.brief:
                self.run.hold_prompt_once()
            self.closed = True
            self._on_release = None
            if self.envelope is None:
                self._parts.clear()  # they refer to the recorder, and would wait for the collector
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
        return self.run


def current() -> Recorder | None:
    """The run that the caller belongs to.

    A finished run lingers in tasks and threads that it started, and is then no run at all. A
    stopped one is kept, so that what is left of it stops too.
    """
    recorder = current_run.get()
    return recorder if recorder and (recorder.stopped or not recorder.closed) else None


def enclosing_call() -> Invocation | None:
    invocation = current_call.get()
    while invocation and not invocation.open:
        invocation = invocation.enclosing
    return invocation


def mark_delegated(invocation: Invocation | None) -> None:
    while invocation:
        invocation.call.delegated = True
        invocation = invocation.enclosing


class recording:
    """What is inside belongs to that run, and to no call that it happened to inherit."""

    # A class, since every recorded request enters one and a generator costs three times as much.
    __slots__ = ("_recorder", "_tokens")

    def __init__(self, recorder: Recorder | None) -> None:
        self._recorder = recorder

    def __enter__(self) -> Any:
        self._tokens = current_run.set(self._recorder), current_call.set(None)
        return self._recorder

    def __exit__(self, *_: object) -> None:
        current_call.reset(self._tokens[1])
        current_run.reset(self._tokens[0])


class Hold:
    def __init__(self, recorder: Recorder | None) -> None:
        self._recorder = recorder
        self._scope = recording(recorder)
        if recorder:
            recorder.hold()

    def __enter__(self) -> None:
        self._scope.__enter__()

    def __exit__(self, *_: object) -> None:
        self._scope.__exit__(None, None, None)
        if self._recorder:
            self._recorder.release()


def hold() -> Hold:
    """Keep the current run open for work that outlives the response.

    Call it while handling the request, and do the work inside `with` the result, in any task or
    thread. What happens there belongs to this run, which ends when the block does.
    """
    return Hold(current())


def turn(
    *,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    cached_tokens: int | None = None,
    reasoning_tokens: int | None = None,
    model: str | None = None,
    provider: str | None = None,
    seconds: float | None = None,
) -> None:
    """Record a model call that `instrument()` does not see. A count left out is unknown."""
    if recorder := current():
        started = recorder.start_turn()
        with process.guard("turn"):
            parsed = Turn(
                model=model and str(model),
                provider=provider and str(provider),
                input_tokens=_count(input_tokens),
                output_tokens=_count(output_tokens),
                cached_tokens=_count(cached_tokens),
                reasoning_tokens=_count(reasoning_tokens),
            )
            recorder.finish_turn(started, parsed)
            started.seconds = None if seconds is None else float(seconds)


def _count(tokens: int | None) -> int | None:
    # One value of the wrong type would make the hub refuse the whole batch of runs.
    return None if tokens is None else int(tokens)
