"""The time and random ids, the same in a replay as they were in the primary."""

import datetime
import hashlib
import os
import time
import uuid
from collections import Counter
from typing import Any

from dryrun.runtime._recorder import Recorder, current, enclosing_call
from shadow_core.run import Call

_MAX_TIMES = 1000  # of one run; after them a replay's clock runs on from the last


def now(tz: datetime.tzinfo | None = datetime.UTC) -> datetime.datetime:
    """`datetime.now(tz)`. In a replay, the time that the primary got at the same call."""
    seconds, recorder = time.time(), current()
    if recorder is not None:
        with recorder.lock:
            seconds = _clock(recorder, seconds)
    return datetime.datetime.fromtimestamp(seconds, tz)


def _clock(recorder: Recorder, real: float) -> float:
    place, memory = _calling_tool(), recorder.memory
    if (clock := memory.clocks.get(place)) is None:
        taped = _taped(recorder, "dryrun.now", {"inside": place})
        taped = taped if isinstance(taped, list) else []
        call = _record(recorder, "dryrun.now", {"inside": place}, [], bool(taped))
        clock = memory.clocks[place] = (taped, call.result)
    taped, given = clock
    if len(given) < len(taped):
        memory.clock_behind = real - taped[len(given)]
    seconds = taped[len(given)] if len(given) < len(taped) else None
    if seconds is None:
        seconds = real - memory.clock_behind
    if len(given) < _MAX_TIMES and not recorder.closed:
        given.append(seconds)
    return float(seconds)


def uuid4(name: str = "") -> uuid.UUID:
    """`uuid.uuid4()`. In a replay, the id that the primary got at the same call.

    Ids of one `name` are counted apart, so that a new call elsewhere does not shift them.
    """
    recorder = current()
    if recorder is None:
        return uuid.uuid4()
    with recorder.lock:
        if recorder.memory.ids is None:
            taped = _taped(recorder, "dryrun.uuid4", {})
            seed = str(taped or os.urandom(16).hex())
            _record(recorder, "dryrun.uuid4", {}, seed, bool(taped))
            recorder.memory.ids = (seed, Counter())
        seed, counts = recorder.memory.ids
        series = (_calling_tool(), name)
        counts[series] += 1
        text = ascii((seed, series, counts[series]))
    return uuid.UUID(bytes=hashlib.blake2b(text.encode(), digest_size=16).digest(), version=4)


def _calling_tool() -> str:
    """A tool that is answered from the tape does not run, so its calls must shift no others."""
    call = enclosing_call()
    return call.tool.name if call else ""


def _taped(recorder: Recorder, tool: str, arguments: dict[str, str]) -> Any:
    tape = recorder.tape
    index = tape.find_load(tool, arguments, earliest=True) if tape else None
    return tape.calls[index].result if tape and index is not None else None


def _record(recorder: Recorder, tool: str, arguments: Any, result: Any, is_taped: bool) -> Call:
    call = Call(tool, arguments, "state", result=result, source="tape" if is_taped else "live")
    recorder.add(call)
    return call
