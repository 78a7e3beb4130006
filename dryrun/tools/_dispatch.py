"""The one path that every tool call takes, in both modes.

A fault in recording never reaches the agent. A fault in deciding does, in a shadow process: the
alternative would be to run a tool that might write.
"""

import asyncio
import functools
import inspect
import time
import types
import typing
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any

from dryrun.codec._exceptions import describe
from dryrun.codec._models import unspent
from dryrun.codec._values import Encoder, TooLarge, digest
from dryrun.runtime._process import process
from dryrun.runtime._recorder import (
    MAX_MESSAGE,
    Invocation,
    Recorder,
    current,
    current_call,
    enclosing_call,
    mark_delegated,
)
from dryrun.runtime._tool import Answer, Tool
from dryrun.tools._futures import finished_future, future_kind, when_done
from dryrun.tools._shadow import answer_in_shadow
from shadow_core.record import Json
from shadow_core.run import Call, FutureKind, ToolKind, agreed_kind

_LIVE = Answer("live")
_SMALL_ARGUMENT = 512  # recorded even in a run that is out of room, since effects decide
_DIGESTED_VALUES = 32  # times max_value_bytes: how large an argument is still worth hashing


def _declared_kind(tool: Tool) -> ToolKind | None:
    if tool.kind is None:
        # A framework's tool may hide a decorated function of the same name.
        known = process.tools.get(tool.name)
        if known and known.kind == "write":
            return "write"
    return agreed_kind(tool.kind, "read") if tool.name in process.reads else tool.kind


def _kinds_in_code_and_config(
    tool: Tool, recorder: Recorder | None
) -> tuple[ToolKind | None, ToolKind | None]:
    """What the code of either version says, and what the config says."""
    tape = recorder.tape if recorder else None
    if tape is None:
        return _declared_kind(tool), None
    code = "write" if tape.shows_write(tool.name) else _declared_kind(tool)
    return code, tape.policy(tool.name).kind


def kind_of(tool: Tool) -> ToolKind:
    """The kind that a call would have in the current run."""
    return agreed_kind(*_kinds_in_code_and_config(tool, current()))


def _only_reads(tool: Tool, arguments: Any, recorder: Recorder | None) -> bool:
    """Of a write: whether its `read_if` and its SQL, whichever it has, both say that it reads."""
    tape = recorder.tape if recorder else None
    policy = tape.policy(tool.name) if tape else None
    said = []
    if policy and policy.rules.sql:
        said.append(policy.rules.is_query(arguments))
    elif policy and policy.always_writes:
        return False
    if tool.read_if:
        said.append(False)
        with process.guard("read_if"):
            answer = tool.read_if(arguments)
            said[-1] = bool(answer) and not inspect.isawaitable(answer)
    return bool(said) and all(said)


def is_watched() -> bool:
    """False for the calls of a live process that are not recorded, which take no detour."""
    return process.shadow or current() is not None or process.intercept is not None


def begin(tool: Tool, arguments: Any) -> tuple[Invocation, Answer]:
    recorder, enclosing = current(), enclosing_call()
    if recorder and recorder.envelope:
        recorder.check()
    code, config = _kinds_in_code_and_config(tool, recorder)
    kind = code if code and not config else agreed_kind(code, config)
    call = Call(tool.name, None, code and kind, "unfinished", saves=tool.saves)
    if kind == "write" and _only_reads(tool, arguments, recorder):
        kind, call.only_reads = "read", True
    invocation = Invocation(tool, arguments, kind, call, None, enclosing)
    if enclosing and _is_part_of(enclosing, invocation):
        invocation.open = False  # whatever it calls is inside `enclosing` too
        return invocation, _LIVE
    if recorder:
        try:
            _record_start(invocation, recorder)
        except Exception:
            process.fault("recording")
            recorder.hit("own_fault")
    if call.only_reads and recorder and recorder.tape:
        with recorder.lock:
            if recorder.tape.shows_same_write(tool.name, call.arguments):
                invocation.kind, call.only_reads = "write", False
    answer = process.intercept(invocation) if process.intercept else None
    if answer is None:
        answer = answer_in_shadow(invocation) if process.shadow else _LIVE
    call.source = answer.source
    invocation.started = time.perf_counter()
    return invocation, answer


def _is_part_of(outer: Invocation, inner: Invocation) -> bool:
    """Whether `inner` is only how `outer` does its work, and so no call of its own."""
    if process.shadow and inner.writes:
        return False
    if outer.call.kind is not None and outer.writes:
        return outer.call.source == "live"
    if outer.tool.name != inner.tool.name:
        return False
    if inner.call.kind == "write":
        outer.call.kind = "write"
        outer.call.only_reads &= inner.call.only_reads
    return True


def _record_start(invocation: Invocation, recorder: Recorder) -> None:
    call, tool, enclosing = invocation.call, invocation.tool, invocation.enclosing
    call.arguments = copy_arguments(invocation.arguments, recorder)
    while enclosing and enclosing.recorder is not recorder:
        enclosing = enclosing.enclosing
    if enclosing:
        call.parent = enclosing.index
        if invocation.writes:
            mark_delegated(enclosing)
    invocation.index = recorder.add(call)
    if invocation.index is not None:
        invocation.recorder = recorder
        if tool.impact:
            with process.guard("impact"):
                line = tool.impact(invocation.arguments)
                call.impact = None if line is None else str(line)[:MAX_MESSAGE]


def copy_arguments(arguments: Any, recorder: Recorder) -> Json:
    encoder = Encoder(max(recorder.room(), _SMALL_ARGUMENT), recorder.copy_seconds, opens=True)
    try:
        copy = encoder.encode(dict(arguments) if isinstance(arguments, dict) else arguments)
    except TooLarge as error:
        recorder.note_too_large(error)
        most, seconds = _DIGESTED_VALUES * recorder.limits.max_value_bytes, recorder.copy_seconds
        if not isinstance(arguments, dict):
            return digest(arguments, most, seconds)
        return {
            str(name): _copy_or_digest(value, most, seconds) for name, value in arguments.items()
        }
    recorder.size += encoder.size
    return copy


def _copy_or_digest(value: Any, most: int, seconds: float) -> Json:
    try:
        return Encoder(_SMALL_ARGUMENT, opens=True).encode(value)
    except TooLarge:
        return digest(value, most, seconds)


def end(invocation: Invocation, answer: Answer, value: Any, error: BaseException | None) -> None:
    invocation.open = False
    recorder = invocation.recorder
    # A call that was cancelled or stopped stays unfinished.
    if recorder is None or recorder.closed or not (error is None or isinstance(error, Exception)):
        return
    call = invocation.call
    call.seconds = time.perf_counter() - invocation.started
    if invocation.index != len(recorder.run.calls) - 1:
        call.ended = len(recorder.run.calls)
    if call.outcome != "invalid":
        call.outcome = "raised" if error else "rejected" if answer.rejected else "ok"
    try:
        if error:
            call.raised = describe(error)
        if error is None or value is not None:
            _record_result(invocation, recorder, value)
    except Exception:
        call.omitted = True
        process.fault("recording")
    if recorder.tape and call.outcome == "ok" and invocation.kind == "write":
        recorder.tape.run_wrote = True


def _record_result(invocation: Invocation, recorder: Recorder, value: Any) -> None:
    call, tool = invocation.call, invocation.tool
    if tool.failed and call.outcome == "ok":
        with process.guard("failed"):
            call.outcome = "rejected" if tool.failed(unspent(value)) else "ok"
    recorder.copy_result(call, lambda: tool.encode(value) if tool.encode else value)


def delay_of(invocation: Invocation, answer: Answer) -> float:
    left = invocation.recorder.seconds_left if invocation.recorder else answer.delay
    return max(0.0, min(answer.delay, left))


def value_of(answer: Answer) -> Any:
    if answer.error:
        raise answer.error
    return answer.produce() if answer.produce else answer.value


def call_tool(tool: Tool, arguments: Any, run: Callable[[], Any], hides_async: bool = False) -> Any:
    """`run` runs the real tool, and is called only if that is allowed.

    `hides_async`: it is an async tool under a plain decorator, which either hands the coroutine on
    or runs it in a loop of its own. Inside a running loop it can hardly do the second.
    """
    if not is_watched():
        return run()
    annotated = typing.get_origin(tool.returns) or tool.returns
    promises, future = annotated in (Awaitable, Coroutine), future_kind(annotated)
    if promises or future:
        tool = replace(tool, returns=(Any, *typing.get_args(tool.returns))[-1])
    invocation, answer = begin(tool, arguments)
    if answer.source != "live" and (future := future or _future_on_tape(invocation)):
        return _answered_in(future, invocation, answer)
    if answer.source != "live" and (
        promises or _was_awaited(invocation) or (hides_async and asyncio._get_running_loop())
    ):
        return _awaited(invocation, answer, run)
    token = current_call.set(invocation)
    try:
        if answer.delay:
            time.sleep(delay_of(invocation, answer))
        value = run() if answer.source == "live" else value_of(answer)
    except BaseException as error:
        end(invocation, answer, None, error)
        raise
    finally:
        current_call.reset(token)
    # Not isinstance, which would load a lazy proxy.
    if (hides_async or answer.source == "live") and type(value) is types.CoroutineType:
        invocation.call.awaited = True
        return _awaited(invocation, answer, lambda: value)
    if answer.source == "live" and (future := future_kind(type(value))):
        # The run may end first, and the work has been handed off all the same.
        invocation.call.future, invocation.call.outcome = future, "ok"
        with process.guard("recording"):
            when_done(value, functools.partial(end, invocation, answer))
    else:
        end(invocation, answer, value, None)
    return value


def _future_on_tape(invocation: Invocation) -> FutureKind | None:
    tape = invocation.recorder.tape if invocation.recorder else None
    calls = [tape.calls[index] for index in tape.entries(invocation.tool.name)] if tape else []
    kind = next((call.future for call in calls if call.future), None)
    # This version may have made the tool a plain one.
    return kind if invocation.tool.returns is Any else None


def _answered_in(kind: FutureKind, invocation: Invocation, answer: Answer) -> Any:
    invocation.call.future = kind
    value, error = None, None
    token = current_call.set(invocation)
    try:
        value = value_of(answer)
    except Exception as raised:
        error = raised
    finally:
        current_call.reset(token)
    end(invocation, answer, value, error)
    return finished_future(kind, value, error)


def _was_awaited(invocation: Invocation) -> bool:
    """Whether the primary's function gave a coroutine, which no annotation may tell."""
    tape = invocation.recorder.tape if invocation.recorder else None
    if tape is None or invocation.tool.returns is not Any:
        return False
    return any(tape.calls[index].awaited for index in tape.entries(invocation.tool.name))


async def acall_tool(tool: Tool, arguments: Any, run: Callable[[], Awaitable[Any]]) -> Any:
    if not is_watched():
        return await run()
    return await _awaited(*begin(tool, arguments), run)


async def _awaited(
    invocation: Invocation, answer: Answer, run: Callable[[], Awaitable[Any]]
) -> Any:
    current_call.set(invocation)
    try:
        if answer.delay or (invocation.recorder and invocation.recorder.envelope):
            # A real tool would yield too, which lets parallel calls overlap and a deadline fire.
            await asyncio.sleep(delay_of(invocation, answer))
        if answer.source == "live":
            value = await run()
        elif inspect.isawaitable(value := value_of(answer)):
            value = await value
    except BaseException as error:
        end(invocation, answer, None, error)
        raise
    finally:
        # Not reset(): an abandoned coroutine is closed in another context, where that raises.
        if current_call.get() is invocation:
            current_call.set(invocation.enclosing)
    end(invocation, answer, value, None)
    return value
