"""`@dryrun.user`: a replay runs as the user whom the primary authenticated."""

import functools
import inspect
import sys
from collections.abc import Callable, MutableMapping
from typing import Any, TypeVar, overload

from dryrun.codec._annotations import decode
from dryrun.codec._exceptions import describe, rebuild
from dryrun.codec._objects import flatten, restore
from dryrun.codec._passive import is_own_class, is_row
from dryrun.codec._values import OPAQUE, Encoder, TooLarge
from dryrun.runtime._code import tool_code
from dryrun.runtime._patching import Patcher
from dryrun.runtime._process import log, process
from dryrun.runtime._recorder import Recorder, current, recording
from dryrun.tools._caller import note_placeholders, secrets_of, without_secrets
from shadow_core.model_requests import ModelRequests, as_text
from shadow_core.run import Call, Run

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__dryrun_user__"
_MISSING = object()

patcher = Patcher(once=True)


class Login:
    """One way of telling who sent a request, and its answers on the tape."""

    def __init__(self, name: str, module: str) -> None:
        self.name = f"dryrun.user.{name}"
        self._package = module.partition(".")[0]
        process.register(self.name, "state", f"@dryrun.user in {module}")

    def record(self, recorder: Recorder, facts: dict[str, Any], error: Exception | None) -> None:
        with process.guard("user"):
            note_placeholders(recorder)
            secrets = secrets_of(recorder)
            if secrets and recorder.envelope is None:
                recorder.scrub = functools.partial(_scrub_calls, secrets)
            call = Call(self.name, {}, "state")
            if error:
                call.outcome, call.raised = "raised", without_secrets(describe(error), secrets)
            encoder = Encoder(recorder.room())
            try:
                flat = {name: self._flat(value) for name, value in facts.items()}
                call.result = encoder.encode(without_secrets(flat, secrets))
            except TooLarge:
                call.omitted = True
                recorder.hit(recorder.tightest_limit())
            else:
                call.types = encoder.types or None
                recorder.size += encoder.size
            recorder.add(call)

    def _flat(self, value: Any) -> Any:
        """A library's class counts where it is the user, and not where it hangs on one."""
        value = unwrapped(value)
        outermost = {type(each) for each in (value if type(value) is tuple else [value])}

        def takes(cls: type) -> bool:
            if hasattr(cls, "status_code") or cls.__module__.partition(".")[0] in _STANDARD:
                return False
            return cls in outermost or is_row(cls) or is_own_class(cls, self._package)

        return flatten(value, takes)

    def taped(self, recorder: Recorder | None, *, use: bool = True) -> dict[str, Any] | None:
        """What the primary found out. If it raised, that is under `error`."""
        if recorder is None or recorder.tape is None:
            return None
        with recorder.lock:
            tape = recorder.tape
            index = tape.next_entry(self.name)
            if index is None or (entry := tape.calls[index]).omitted:
                return None
            try:
                facts = _decoded(entry)
            except Exception as error:
                if process.count("users_undecodable") == 1:
                    log.warning(
                        "%s cannot be replayed (%s): give it key= and load=", self.name, error
                    )
                return None
            if use:
                tape.use(index)
                recorder.add(Call(self.name, {}, "state", entry.outcome, source="tape"))
            return facts | ({"error": rebuild(entry.raised)} if entry.raised else {})


_STANDARD = sys.stdlib_module_names - {"types"}


def _scrub_calls(secrets: list[str], run: Run) -> None:
    """A tool that is handed the credential gets the placeholder in a replay, and so must match."""
    with process.guard("user"):
        for call in run.calls:
            call.arguments = without_secrets(call.arguments, secrets, by_name=False)
        requests, run.requests = run.requests, None
        # A model that was told the credential may repeat it, in a response that is deflated.
        if requests and not any(
            as_text(secret)[1:-1] in text for text in _texts(requests) for secret in secrets
        ):
            run.requests = requests


def _texts(requests: ModelRequests) -> list[str]:
    setups = [[each.parameters, each.system, each.tools, each.layout] for each in requests.setups]
    return [as_text(setups), *(each.text or "" for each in requests.messages)]


def _decoded(entry: Call) -> dict[str, Any]:
    types = entry.types or {}
    if types.get("/user") == OPAQUE:
        raise LookupError(f"it returned a {entry.result['user']}")
    # An attribute that is no data, such as a client, keeps the name of its class in its place.
    known = {place: name for place, name in types.items() if name != OPAQUE}
    return restore(decode(entry.result, known, Any))  # type: ignore[no-any-return]


def unwrapped(value: Any) -> Any:
    """The object behind Django's lazy `request.user`, or behind one of Flask's proxies."""
    name = type(value).__name__
    if name == "SimpleLazyObject":
        bool(value)
        return value._wrapped
    return value._get_current_object() if name == "LocalProxy" else value


def _user_holders(recorder: Recorder, arguments: list[Any]) -> dict[str, MutableMapping[str, Any]]:
    """Where authentication leaves the user for the code after it."""
    places: dict[str, MutableMapping[str, Any]] = {}
    flask = sys.modules.get("flask")
    if flask and flask.has_app_context():
        places["g"] = vars(flask.g._get_current_object())
    if isinstance(state := recorder.request.get("state"), dict):
        places["state"] = state
    for argument in arguments:
        if any(cls.__name__ == "HttpRequest" for cls in type(argument).__mro__):
            places["request"] = vars(argument)
    return places


class _Authentication:
    """One call of a decorated function."""

    def __init__(self, login: Login, arguments: list[Any]) -> None:
        self._login, self.recorder = login, current()
        self._user_holders: dict[str, MutableMapping[str, Any]] = {}
        self._before: dict[str, dict[str, Any]] = {}
        if self.recorder:
            with process.guard("user"):
                self._user_holders = _user_holders(self.recorder, arguments)
                self._before = {name: dict(place) for name, place in self._user_holders.items()}

    def replayed(self) -> Any:
        facts = self._login.taped(self.recorder)
        if facts is None:
            return _MISSING
        for key, value in facts.items():
            place, _, name = key.partition(".")
            if place in self._user_holders:
                self._user_holders[place][name] = value
        if "error" in facts:
            raise facts["error"]
        return facts.get("user")

    def record(self, user: Any, key: Any, error: Exception | None = None) -> None:
        if self.recorder is None:
            return
        with process.guard("user"):
            facts = {
                f"{place}.{name}": value
                for place, values in self._user_holders.items()
                for name, value in values.items()
                if self._before[place].get(name, _MISSING) is not value
                and not name.startswith("_")
                and not _is_request_part(place, value)
            }
            facts["user"] = key(user) if key and user is not None else user
            self._login.record(self.recorder, facts, error)


def _is_request_part(place: str, value: Any) -> bool:
    """Django keeps its parsed headers and cookies on the request once they are first read."""
    is_parsed = type(value).__name__ in ("HttpHeaders", "QueryDict", "MultiValueDict")
    return place == "request" and is_parsed


@overload
def user(function: F, /) -> F: ...
@overload
def user(
    *,
    name: str | None = None,
    key: Callable[[Any], Any] | None = None,
    load: Callable[[Any], Any] | None = None,
) -> Callable[[F], F]: ...
def user(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    key: Callable[[Any], Any] | None = None,
    load: Callable[[Any], Any] | None = None,
) -> Any:
    """Declare the function that checks a request's credential.

    A replay does not run it, and gets what it returned to the primary. Its arguments are never
    recorded. With `key` and `load`, only `key(user)` is recorded, and a replay gets `load(key)`.
    """
    if (key is None) != (load is None):
        raise TypeError("@dryrun.user takes key= and load= together")
    if function is None:
        return lambda function: _declare(function, name, key, load)
    return _declare(function, name, key, load)


def _declare(function: Any, name: str | None, key: Any, load: Any) -> Any:
    yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if yields or not inspect.isroutine(function):
        raise TypeError(
            "@dryrun.user takes a function that returns the user: put it right above that `def`"
        )
    login = Login(name or function.__name__, function.__module__)
    tool_code.note(login.name, function)

    # What it calls is left out of the run, since those calls take the credential.
    def plain(*args: Any, **kwargs: Any) -> Any:
        if current() is None:
            return function(*args, **kwargs)
        call = _Authentication(login, [*args, *kwargs.values()])
        if (found := call.replayed()) is not _MISSING:
            return load(found) if load and found is not None else found
        try:
            with _unrecorded():
                found = function(*args, **kwargs)
        except Exception as error:
            call.record(None, None, error)
            raise
        call.record(found, key)
        return found

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        if current() is None:
            return await function(*args, **kwargs)
        call = _Authentication(login, [*args, *kwargs.values()])
        if (found := call.replayed()) is not _MISSING:
            found = load(found) if load and found is not None else found
            return await found if inspect.isawaitable(found) else found
        try:
            with _unrecorded():
                found = await function(*args, **kwargs)
        except Exception as error:
            call.record(None, None, error)
            raise
        call.record(found, key)
        return found

    wrapper = functools.wraps(function)(
        coroutine if inspect.iscoroutinefunction(function) else plain
    )
    setattr(wrapper, _MARK, login)
    _cover_fastapi()
    return wrapper


def _unrecorded() -> Any:
    """A replay keeps its run, so that whatever is blocked in there is reported."""
    return recording(current() if process.shadow else None)


@functools.cache
def _cover_fastapi() -> None:
    def install(module: Any) -> None:
        with process.guard("user"):
            patcher.patch(module, "solve_dependencies", _solve_dependencies, "dependant")

    patcher.when_imported("fastapi.dependencies.utils", install)


def _solve_dependencies(original: Any, /, *, dependant: Any, **options: Any) -> Any:
    """The function's own dependencies would refuse a replay before it could be answered."""
    if process.shadow:
        call = dependant.call
        login = getattr(call, _MARK, None) or getattr(type(call).__call__, _MARK, None)
        if isinstance(login, Login) and login.taped(current(), use=False) is not None:
            dependant = type(dependant)(call=call)
    return original(dependant=dependant, **options)
