import asyncio
import inspect
import os

import pytest

from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, recording
from shadow_core.replay import Envelope
from shadow_core.run import Run
from shadow_core.traffic import Request


class Lane:
    """Runs code as the primary or as a replay. Tapes cross over as JSON, as they do for real."""

    def __init__(self, monkeypatch):
        self.monkeypatch = monkeypatch
        self.returned = None

    def become(self, mode, **variables):
        self.monkeypatch.setenv("SHADOWLANE_MODE", mode)
        for name, value in variables.items():
            self.monkeypatch.setenv(f"SHADOWLANE_{name.upper()}", str(value))
        process.reset()

    def primary(self, script, **variables):
        self.become("live", **variables)
        return self._run(script, Recorder("primary"))

    def replay(self, script, tape=(), **options):
        self.become("shadow")
        calls = tape.calls if isinstance(tape, Run) else list(tape)
        envelope = Envelope("replay", Request("POST", "/"), calls, **options)
        return self._run(script, Recorder("replay", Envelope.unseal(envelope.seal())))

    def _run(self, script, recorder):
        with recording(recorder):
            self.returned = script()
            if inspect.iscoroutine(self.returned):
                self.returned = asyncio.run(self.returned)
        return Run.from_json(recorder.close().to_json())


@pytest.fixture
def lane(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SHADOWLANE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(process, "tools", {})
    process.reset()
    yield Lane(monkeypatch)
    process.reset()
