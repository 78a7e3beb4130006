"""`@dryrun.entry`: a function whose every call is a request of its own."""

import contextlib
import functools
import inspect
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, overload
from urllib.parse import quote

from dryrun.codec._values import Encoder, TooLarge
from dryrun.runtime import _threads
from dryrun.runtime._code import tool_code
from dryrun.runtime._errors import SideEffectBlocked
from dryrun.runtime._fingerprint import fingerprint
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, current, current_call, current_run, recording
from dryrun.runtime._tool import Tool
from dryrun.serve._exporter import exporter
from dryrun.serve._handshake import handshake_of
from dryrun.serve._health import REFUSAL, note_refusal
from dryrun.serve._live import note_crash
from dryrun.serve._sender import flush_all
from dryrun.serve._stand_ins import packed
from dryrun.tools._caller import PLACEHOLDER
from dryrun.tools._dispatch import acall_tool, call_tool
from dryrun.tools._signature import Signature
from shadow_core.errors import ConfigError
from shadow_core.replay import ENTRY_PATH
from shadow_core.traffic import conversation_digest

if TYPE_CHECKING:
    from dryrun.serve._mirror import OpenCapture
    from dryrun.serve._rq_jobs import JobInlet

F = TypeVar("F", bound=Callable[..., Any])

CALL_HEADER = "x-entry-call"  # which arguments were positional, and the types that JSON lacks
JSON_TYPE = (b"content-type", b"application/json")
_CONSUMER = re.compile(r"\b(?:celery|rq)\b.* worker\b|\b(?:rqworker|dramatiq|arq|huey_consumer)\b")
_PARENT_SECONDS = 5  # a worker waits only so long for the run of the request that began the job


class EntryFunction:
    def __init__(self, function: Any, name: str, conversation: Any, omit: Collection[str]) -> None:
        self.function, self.name = function, name
        self.package = function.__module__.partition(".")[0]
        self.signature = Signature(function, name, omit)
        self._omit = set(omit)
        parameters = self.signature.parameters
        self._positional = [k for k, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        owner = function.__qualname__.rpartition(".")[0]
        self.is_method = self._positional[:1] in (["self"], ["cls"]) and owner[-1:] not in ("", ">")
        if isinstance(conversation, str) and conversation not in parameters:
            raise TypeError(f"{name} has no parameter {conversation!r}, which conversation= names")
        self._conversation: Any = conversation and (
            self.signature.by_name(conversation, "conversation")
            if callable(conversation)
            else lambda arguments: arguments.everything.get(conversation)
        )

    def as_write(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tool, Any]:
        """To the run that calls it, an entry is a write: the job is judged on its own."""
        if process.shadow and current_run.get() is None:
            # A user's job. If this returned, its queue would take the job for done.
            note_refusal()
            raise SideEffectBlocked(f"{self.name} was called outside any replay: {REFUSAL}")
        return Tool(self.name, "write", simulate=lambda _: None), self.signature.bind(args, kwargs)

    @contextlib.contextmanager
    def captured(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[list[Any]]:
        """The caller puts the result in the list."""
        result: list[Any] = []
        capture = None
        with process.guard("entry"):
            capture = self._begin(args, kwargs) if process.settings.mirrors_entries else None
        try:
            with _handed_over(), recording(capture.recorder if capture else None):
                yield result
        except Exception as error:
            if capture:
                note_crash(capture.recorder, error)
            raise
        finally:
            if capture:
                with process.guard("entry"):
                    if result:
                        capture.start_response(200, [JSON_TYPE])
                        capture.add_response(answer_with(result[0], capture.recorder))
                        capture.end_response()
                    capture.finish()

    def _begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "OpenCapture | None":
        from dryrun.serve import _mirror
        from dryrun.serve._mirror_sender import RawCapture, sender

        version, build = _prepare(self.function.__module__)
        rules = sender.current_rules()
        capture = RawCapture(b"POST", (ENTRY_PATH + quote(self.name)).encode(), [JSON_TYPE])
        try:
            if self._conversation and (
                key := self._conversation(self.signature.bind(args, kwargs))
            ):
                capture.conversation = conversation_digest(str(key))
            reason = rules and rules.exclusion(capture)
            if rules and not reason and (capture.conversation or not rules.sampler.reads_body):
                reason = rules.sample_by_request(capture)
            body, call = (
                (b"", b"") if reason else self._request(args, kwargs, sender.config.max_body)
            )
        except TooLarge:
            reason = "body_too_large"
        except Exception:
            process.fault("entry")
            reason = "mirror_error"
        if reason:
            sender.skip(reason)
            return None
        capture.fields = [JSON_TYPE, (CALL_HEADER.encode(), call)]
        if opened := _mirror.opened(capture, has_body=True):
            opened.recorder.run.version, opened.recorder.run.build = version, build
            opened.add_request(body, is_last=True)
        return opened

    def _request(self, args: Any, kwargs: dict[str, Any], most: int) -> tuple[bytes, bytes]:
        """Only what was passed, so that a candidate's own defaults hold."""
        names = [*self._positional, *map(str, range(len(self._positional), len(args)))]
        positional = dict(list(zip(names, args, strict=False))[self.is_method :])
        given = {
            name: PLACEHOLDER if name in self._omit else packed(value, self.package)
            for name, value in (positional | kwargs).items()
        }
        encoder = Encoder(most)
        body = json.dumps(encoder.encode(given)).encode()
        return body, json.dumps({"positional": list(positional), "types": encoder.types}).encode()


entries: dict[str, EntryFunction] = {}


def answer_with(result: Any, recorder: Recorder) -> bytes:
    """A result as a response's body."""
    run = recorder.run
    if result is None and run.turns:  # it has sent its answer some other way
        run.answer = run.turns[-1].text
    try:
        return json.dumps(Encoder(recorder.limits.max_value_bytes).encode(result)).encode()
    except TooLarge:
        recorder.hit("max_value_bytes")
        return b"null"


@functools.cache
def _prepare(module: str) -> tuple[str, str]:
    """The version and the build."""
    from dryrun.serve._mirror_sender import sender

    sender.prepare()
    _threads.install()
    _flush_before_sudden_exit()
    version = process.settings.version
    build = os.environ.get("SHADOWLANE_BUILD", "") if version else fingerprint(module)
    if not (_rq_worker.is_forking or "RQ_JOB_ID" in os.environ):  # a job may import more code
        tool_code.start(module, in_request=True)
    sender.describe = sender.describe or functools.partial(handshake_of, version or build, build)
    return version or build, build


class _RqWorker:
    """Hooks into an rq worker whose process has entries before it forks."""

    def __init__(self) -> None:
        self.is_forking = False
        self._inlet: JobInlet | None = None

    def install(self, rq: Any) -> None:
        if worker := getattr(rq, "Worker", None):
            with process.guard("entry"):
                _threads.patcher.patch(worker, "main_work_horse", self._in_job)
                _threads.patcher.patch(worker, "execute_job", self._in_worker)

    def _in_worker(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with process.guard("entry"):
            if process.settings.mirrors_entries:
                self._get_ready()
        execute_job = functools.partial(original, *args, **kwargs)
        return self._inlet.execute(execute_job) if self._inlet else execute_job()

    def _get_ready(self) -> None:
        from dryrun.serve import _mirror  # noqa: F401 (or each job would import it)
        from dryrun.serve._mirror_sender import sender
        from dryrun.serve._rq_jobs import JobInlet

        self.is_forking = True
        for module in dict.fromkeys(each.function.__module__ for each in entries.values()):
            _prepare(module)
        if self._inlet is None and sender.describe:
            self._inlet = JobInlet(sender.describe)
            sender.describe = self._inlet.describe

    def _in_job(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._inlet:
            with process.guard("entry"):
                self._inlet.enter_job()
        return original(*args, **kwargs)


_rq_worker = _RqWorker()


@functools.cache
def _flush_before_sudden_exit() -> None:
    """The processes in which rq and Celery run jobs end without running exit handlers."""

    def flush_first(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            flush_all()
        finally:
            original(*args, **kwargs)

    _threads.patcher.patch(os, "_exit", flush_first)


@contextlib.contextmanager
def _handed_over() -> Iterator[None]:
    """Mark the caller's write as done, however the job ends, and let the caller's run be sent."""
    parent, call = current(), current_call.get()
    if parent is None or call is None or call.recorder is not parent:
        yield
        return
    if call.call.outcome == "unfinished":
        call.call.outcome = "ok"
    _threads.note_begun(parent)
    timer = None
    # A job that begins after the response, as Starlette's background tasks do, keeps the run open.
    if parent.run.seconds is not None and not parent.mirrored:
        with process.guard("entry"):
            timer = threading.Timer(_PARENT_SECONDS, exporter.finish, [parent])
            timer.daemon = True
            _threads.detached(timer.start)
    try:
        yield
    finally:
        if timer:
            timer.cancel()


def _is_called_by_a_test() -> bool:
    recorder = current()
    return process.intercept is not None and not (recorder and recorder.request)


@overload
def entry(function: F, /) -> F: ...
@overload
def entry(
    *,
    name: str | None = None,
    conversation: str | Callable[..., Any] | None = None,
    omit: Collection[str] = (),
) -> Callable[[F], F]: ...
def entry(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    conversation: str | Callable[..., Any] | None = None,
    omit: Collection[str] = (),
) -> Any:
    """Declare a function that is a request of its own: a task, a consumer, a bot's handler.

    A live process captures its arguments, and a shadow process replays them. `conversation` names
    the parameter that holds the conversation's key, or takes parameters by name and returns it.
    `omit` names parameters that are never captured, such as a credential.
    """
    omitted = [omit] if isinstance(omit, str) else omit
    if function is None:
        return lambda function: _declare(function, name, conversation, omitted)
    return _declare(function, name, conversation, omitted)


def _declare(function: Any, name: str | None, conversation: Any, omit: Collection[str]) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_declare(function.__func__, name, conversation, omit))
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if yields or not inspect.isfunction(function):
        raise TypeError(
            "@dryrun.entry takes a function that returns: put it right above the `def`, below "
            "the queue's or the bot's decorator, and pass options by keyword"
        )
    _refuse_real_queue()
    own = EntryFunction(
        function, name or function.__qualname__.rpartition(">.")[2], conversation, omit
    )
    _register(own)

    def plain(*args: Any, **kwargs: Any) -> Any:
        if _is_called_by_a_test():
            return function(*args, **kwargs)

        def run() -> Any:
            with own.captured(args, kwargs) as result:
                result.append(function(*args, **kwargs))
            return result[0]

        if current() is None and not process.shadow:
            return run()
        with _releasing_parent():
            return call_tool(*own.as_write(args, kwargs), run)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        if _is_called_by_a_test():
            return await function(*args, **kwargs)

        async def run() -> Any:
            with own.captured(args, kwargs) as result:
                result.append(await function(*args, **kwargs))
            return result[0]

        if current() is None and not process.shadow:
            return await run()
        if process.shadow:  # at once, since the request may be about to end
            return call_tool(*own.as_write(args, kwargs), lambda: None)
        return await acall_tool(*own.as_write(args, kwargs), run)

    wrapper = coroutine if inspect.iscoroutinefunction(function) else plain
    setattr(wrapper, _threads.ENTRY_MARK, True)
    return functools.wraps(function)(wrapper)


@contextlib.contextmanager
def _releasing_parent() -> Iterator[None]:
    """Release the hold that waits for the job to begin, since a shadow process never runs it."""
    parent = current() if process.shadow else None
    try:
        yield
    finally:
        if parent:
            _threads.note_begun(parent)


def _register(own: EntryFunction) -> None:
    def place(each: EntryFunction) -> tuple[str, str]:
        code = inspect.unwrap(each.function).__code__
        return os.path.realpath(code.co_filename), each.function.__qualname__

    other = entries.get(own.name)
    if other and place(other) != place(own):
        raise TypeError(
            f"{other.function.__module__} has an entry called {own.name!r} already: "
            "give one of them another, with @dryrun.entry(name=...)"
        )
    entries[own.name] = own
    if not process.has_entries:
        _threads.patcher.when_imported("rq", _rq_worker.install)
    process.has_entries = True


def _refuse_real_queue() -> None:
    # Not `process.shadow`, which would fix the settings before a `load_dotenv()` further down.
    is_shadow = os.environ.get("SHADOWLANE_MODE", "").strip() == "shadow"
    main = getattr(sys.modules["__main__"], "__package__", None)
    command = " ".join([main or os.path.basename(sys.argv[0]), *sys.argv[1:]])
    if is_shadow and _CONSUMER.match(command):
        raise ConfigError(
            "a shadow process must not take jobs from the real queue: "
            "start it as `python -m dryrun MODULE --port PORT`"
        )
