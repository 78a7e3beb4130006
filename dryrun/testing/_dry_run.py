"""One test's shadow process: its stubs, faults, model, cassette and cases."""

import contextlib
import copy
import difflib
import os
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType
from typing import Any, Self

from pydantic import ValidationError

from diffing import run_findings
from diffing.cases.grading import grade
from dryrun.integrations.models import intercepted
from dryrun.replay._faults import Faults
from dryrun.runtime._errors import RunStopped
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, RunMemory, recording
from dryrun.runtime._threads import detached
from dryrun.safety.guards._test_lines import unguarded_lines
from dryrun.testing import _app, _isolation
from dryrun.testing._answering import Models, Tools
from dryrun.testing._cassette import CassettePlayer, CassetteRecorder
from dryrun.testing._model import ScriptedModel
from dryrun.testing._offline import offline
from dryrun.testing._stubs import Stub, name_of
from shadow_core.cases.files import load_case, load_setup
from shadow_core.cases.format import Case
from shadow_core.cases.play import CaseSetup, play
from shadow_core.config.faults import FaultConfig
from shadow_core.replay import Envelope, Fault, Replayed
from shadow_core.run import Call, Run
from shadow_core.traffic import Request

_GRACE_SECONDS = 30  # for an app's startup and shutdown


class HiddenProblems(AssertionError):
    """What went wrong in a test, whether or not the agent let it show."""


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    environment: dict[str, str]
    memory: tuple[Any, ...]


def _calling_test() -> CodeType:
    """The function whose `with` statement is entering a DryRun."""
    return sys._getframe(2).f_code


class DryRun:
    """Inside `with DryRun():` the process is a shadow process with no network.

    Leaving it raises AssertionError for whatever went wrong, even if the agent hid that. Under
    pytest, ask for the `dry_run` fixture instead.
    """

    folder: Path
    """This test's own temporary folder, in which it may write."""

    def __init__(
        self,
        *,
        cassette: str | os.PathLike[str] | None = None,
        record: bool = False,
        ignore: Sequence[str] = (),
        connect: Collection[str] = (),
        config: str | os.PathLike[str] | None = None,
        seed: int = 0,
        deadline: float | None = None,
        max_turns: int | None = None,
    ) -> None:
        self.state: dict[str, Any] = {}
        """For stubs to keep their world in. A key that names a state load is what it loads."""
        setup = load_setup(Path(config) if config else None)
        limits = {"deadline": deadline, "max_turns": max_turns}
        worker = setup.worker.model_copy(update={k: v for k, v in limits.items() if v})
        self._faults: list[Fault] = []
        self._setup = replace(setup, worker=worker, seed=seed, faults=self._faults)
        self._connect = [connect] if isinstance(connect, str) else connect
        self._problems: list[str] = []
        self._cassette: CassettePlayer | CassetteRecorder | None = None
        if cassette is not None:
            path, ignore = (
                Path(cassette).absolute(),
                [ignore] if isinstance(ignore, str) else ignore,
            )
            self._cassette = (
                CassetteRecorder(path) if record else CassettePlayer(path, ignore, self._report)
            )
        self._models = Models(self._cassette, self._report)
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._isolated())
            stack.enter_context(self._guarded(_calling_test()))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *details: Any) -> bool | None:
        return self._stack.__exit__(*details)

    @property
    def model(self) -> ScriptedModel:
        """Answers every model call of the test, wherever its client points."""
        if self._models.scripted is None:
            self._models.scripted = detached(ScriptedModel)
        return self._models.scripted

    @property
    def run(self) -> Run:
        """The turns and calls so far, apart from those of cases."""
        return self._recorder.run

    @property
    def effects(self) -> list[Call]:
        """The writes that the agent believes to have succeeded."""
        policy = self._envelope.tools
        return [
            call
            for call in self.run.calls
            if call.outcome == "ok" and not call.handoff
            if call.agreed_kind(getattr(policy.get(call.tool), "kind", None)) == "write"
        ]

    @property
    def findings(self) -> list[str]:
        """Keys such as `loop:search`, `repeated_write:refund` and `write_after_failure:refund`."""
        return [finding.key for finding in run_findings(self.run, self._setup.policy)]

    def stub(
        self, tool: Any, *results: Any, does: Callable[..., Any] | None = None, strict: bool = True
    ) -> Stub:
        """Answer a tool with `results` in order, of which the last repeats and an exception is
        raised; or by `does`, which takes any of its parameters; or else by simulation.

        A call that does not fit the tool's signature raises, and with `strict` fails the test.
        """
        stub = self._tools.stubs[name_of(tool)] = Stub(name_of(tool), results, does, strict)
        return stub

    def fault(
        self,
        tool: Any,
        kind: str | int,
        *,
        nth: int | None = None,
        probability: float | None = None,
        seconds: float | None = None,
    ) -> None:
        """Give a tool, or `*`, a fault: on every call, on its `nth`, or by seeded `probability`."""
        fields = {"kind": kind, "nth": nth, "probability": probability, "seconds": seconds}
        try:
            self._faults.append(
                FaultConfig.model_validate({"tool": name_of(tool)} | fields).fault()
            )
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(": ".join([*map(str, first["loc"]), first["msg"]])) from None
        self._recorder.faults = self._recorder.faults or Faults(self._envelope)

    def snapshot(self) -> Snapshot:
        """The folder, the environment, `state`, and what the agent has saved to its memory."""
        folder = Path(tempfile.mkdtemp(dir=self._root))
        _isolation.mirror_folder(self.folder, folder)
        return Snapshot(folder, dict(os.environ), copy.deepcopy(self._memory()))

    def restore(self, snapshot: Snapshot) -> None:
        _isolation.mirror_folder(snapshot.folder, self.folder)
        _isolation.set_environment(snapshot.environment)
        state, saves, self._recorder.memory = copy.deepcopy(snapshot.memory)
        self.state.clear()
        self.state.update(state)
        self._memory()[1][:] = saves

    def _memory(self) -> tuple[dict[str, Any], list[Any], RunMemory]:
        assert self._recorder.tape is not None
        saves = self._recorder.tape.held
        # Arguments remember the call's clients and contexts too, which cannot be copied.
        saves[:] = [
            (name, dict(given) if isinstance(given, dict) else given) for name, given in saves
        ]
        return self.state, saves, self._recorder.memory

    def check(
        self,
        case: Case | str | os.PathLike[str],
        app: Any,
        *,
        trials: int = 1,
        headers: Mapping[str, str] | None = None,
        recorded: bool = False,
    ) -> list[Run]:
        """Replay a case file on an ASGI or WSGI app, and fail unless every trial passes.

        With `recorded`, the case's own `responses` stand in for the model. That tests the code
        around the model, and cannot see a changed prompt.
        """
        __tracebackhide__ = True
        case = case if isinstance(case, Case) else load_case(Path(case))
        if trials < 1:
            raise ValueError("trials must be 1 or more")
        if recorded and not all(request.responses for request in case.requests):
            raise AssertionError(
                f"the case {case.name} has no `responses`: they are exported only from an agent "
                "that calls dryrun.instrument(keep_responses=True)"
            )
        setup, app = replace(self._setup, headers=headers or {}), _app.wrapped(app)
        seconds = setup.worker.deadline * len(case.requests) + _GRACE_SECONDS
        every: list[Run] = []
        for trial in range(1, trials + 1):
            before = self.snapshot()
            runs = _app.finish(self._play(case, trial, setup, app, recorded), seconds)
            if problems := grade(case, runs, setup.policy, drill=bool(self._faults)).problems:
                which = f" in trial {trial}" if trials > 1 else ""
                raise AssertionError(
                    "\n  ".join([f"the case {case.name} failed{which}:", *problems])
                )
            if trial < trials:
                self.restore(before)
            every += runs
        return every

    async def _play(
        self, case: Case, trial: int, setup: CaseSetup, app: Any, recorded: bool
    ) -> list[Run]:
        requests = iter(case.requests)
        async with _app.started(app) as replay:

            async def with_responses(envelope: Envelope) -> Replayed:
                self._models.recorded = deque(next(requests).responses) if recorded else None
                try:
                    return await replay(envelope)
                finally:
                    self._models.recorded = None

            return await play(case, trial, setup, with_responses)

    def _report(self, problem: str) -> None:
        if problem not in self._problems:
            self._problems.append(problem)

    @contextlib.contextmanager
    def _isolated(self) -> Iterator[None]:
        """From a test's first fixture to its last: no write runs."""
        __tracebackhide__ = True
        if process.intercept is not None:
            raise RuntimeError("a DryRun is under way in this process already")
        worker = self._setup.worker
        with contextlib.ExitStack() as stack:
            self._root = stack.enter_context(_isolation.own_folder())
            stack.enter_context(
                _isolation.own_environment(isinstance(self._cassette, CassetteRecorder))
            )
            stack.enter_context(_isolation.shadow_process())
            self._envelope = Envelope(
                "test",
                Request("", ""),
                tools=self._setup.policy.tool_policies(),
                deadline=worker.deadline,
                max_turns=worker.max_turns,
                live_reads=False,
                faults=self._faults,
                seed=self._setup.seed,
            )
            self._recorder = Recorder("test", self._envelope)
            self.folder = self._root / "test"
            self.folder.mkdir()
            self._recorder.folder = str(self.folder)  # which is what `tempfile` then hands out
            process.intercept = self._tools = Tools(
                self._recorder, self._cassette, self.state, self._report
            )
            stack.callback(setattr, process, "intercept", None)
            stack.callback(self._recorder.close)
            stack.callback(self._close_model)
            stack.enter_context(intercepted(self._models))
            stack.enter_context(recording(self._recorder))
            yield
        self._raise_problems(None)

    @contextlib.contextmanager
    def _guarded(self, test: CodeType | None) -> Iterator[None]:
        """The test itself: the tripwire is armed too, and the network is off."""
        __tracebackhide__ = True
        stray = process.counters["blocked_outside_a_run"]
        failure: BaseException | None = None
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(_isolation.armed_tripwire())
                stack.enter_context(unguarded_lines(test))
                if not isinstance(self._cassette, CassetteRecorder):
                    stack.enter_context(offline(self._connect, self._report))
                yield
        except (Exception, RunStopped, BaseExceptionGroup) as error:
            failure = error
        self._collect_problems(process.counters["blocked_outside_a_run"] - stray)
        if isinstance(self._cassette, CassettePlayer) and not (failure or self._problems):
            self._problems += self._cassette.unplayed()
        self._raise_problems(failure)
        if failure:
            raise failure
        if isinstance(self._cassette, CassetteRecorder):
            self._cassette.save(self.run.calls)

    def _collect_problems(self, stray: int) -> None:
        self._close_model()
        for blocked in self.run.blocked:
            self._report(f"blocked side effect: {blocked.kind}: {blocked.target}")
        if stray:
            self._report("blocked side effect, in a thread outside the test: see the log")
        if self.run.error:
            shown = "".join(f"; {key}" for key in self.findings)
            self._report(f"the agent had to be stopped: {self.run.error.message}{shown}")
        called = {call.tool for call in self.run.calls}
        called |= {name for name, stub in self._tools.stubs.items() if stub.calls}
        named = {*self._tools.stubs, *(fault.tool for fault in self._faults)} - {"*"}
        for name in sorted(named - called - process.tools.keys() - process.reads):
            close = difflib.get_close_matches(name, [*process.tools, *called], n=1)
            self._report(f"there is no tool {name!r}" + "".join(f": is it {c!r}?" for c in close))

    def _close_model(self) -> None:
        try:
            if self._models.scripted:
                self._models.scripted.close()
        except AssertionError as error:
            self._report(str(error))

    def _raise_problems(self, cause: BaseException | None) -> None:
        __tracebackhide__ = True
        problems, self._problems = self._problems, []
        if problems:
            raise HiddenProblems("\n".join(problems)) from cause
