"""The web frameworks' own logins and sessions, replayed from the tape."""

from collections.abc import Callable
from typing import Any

from dryrun.runtime._code import tool_code
from dryrun.runtime._patching import Patcher
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from dryrun.tools._users import Login

patcher = Patcher(once=True)


def _note(login: Login, facts: Callable[[], dict[str, Any]]) -> None:
    if recorder := current():
        with process.guard("logins"):
            login.record(recorder, facts(), None)


def _is_replay() -> bool:
    return process.shadow and current() is not None


def patch_django_users(auth: Any) -> None:
    login = Login("django", auth.__name__)

    def note_backends() -> None:
        for name in auth.settings.AUTHENTICATION_BACKENDS if current() else ():
            tool_code.note(login.name, name)

    def get_user(original: Any, /, request: Any) -> Any:
        note_backends()
        if facts := login.taped(current()):
            return facts["user"]
        user = original(request)
        _note(login, lambda: {"user": user})
        return user

    async def aget_user(original: Any, /, request: Any) -> Any:
        note_backends()
        if facts := login.taped(current()):
            return facts["user"]
        user = await original(request)
        _note(login, lambda: {"user": user})
        return user

    patcher.patch(auth, "get_user", get_user, "request")
    if hasattr(auth, "aget_user"):
        patcher.patch(auth, "aget_user", aget_user, "request")


def patch_django_sessions(module: Any) -> None:
    from importlib import import_module

    login = Login("django_session", module.__name__)

    def noted(session: Any, data: Any) -> Any:
        if getattr(session, "_of_request", False):
            _note(login, lambda: {"session": data})
        return data

    def load(original: Any, session: Any, /) -> Any:
        return noted(session, original(session))

    async def aload(original: Any, session: Any, /) -> Any:
        return noted(session, await original(session))

    def process_request(original: Any, middleware: Any, request: Any, /) -> Any:
        response = original(middleware, request)
        if current():
            request.session._of_request = True
            tool_code.note(login.name, request.session)
            if facts := login.taped(current()):
                request.session._session_cache = facts["session"]
        return response

    def process_response(original: Any, middleware: Any, request: Any, response: Any, /) -> Any:
        """Saving the session is held back, like any other state."""
        return response if _is_replay() else original(middleware, request, response)

    def cover(store: Any) -> None:
        for name, around in (("load", load), ("aload", aload)):
            if name in vars(store):
                patcher.patch(store, name, around)

    patcher.each_subclass(import_module("django.contrib.sessions.backends.base").SessionBase, cover)
    patcher.patch(module.SessionMiddleware, "process_request", process_request)
    patcher.patch(module.SessionMiddleware, "process_response", process_response)


def _passed_check(name: str, module: Any) -> Callable[..., Any]:
    """A check that raises unless the request holds a token. A replay passes if the primary did."""
    login = Login(name, module.__name__)

    def check(original: Any, /, *args: Any, **kwargs: Any) -> None:
        if login.taped(current()) is None:
            original(*args, **kwargs)
            _note(login, dict)

    return check


def patch_django_csrf(module: Any) -> None:
    patcher.patch(module.CsrfViewMiddleware, "_check_token", _passed_check("django_csrf", module))


def patch_flask_csrf(module: Any) -> None:
    patcher.patch(module, "validate_csrf", _passed_check("flask_csrf", module))


def patch_rest_framework(module: Any) -> None:
    login = Login("rest_framework", module.__name__)

    def authenticate(original: Any, request: Any, /) -> None:
        recorder, known = current(), list(request.authenticators)
        for each in known if recorder else ():
            tool_code.note(login.name, each)
        if (facts := login.taped(recorder)) is not None and facts.get("by", -1) < len(known):
            request._not_authenticated()
            if "error" in facts:
                raise facts["error"]
            if "by" in facts:  # `request.auth` stays None, since it is the credential itself
                request._authenticator, request.user = known[facts["by"]], facts["user"]
            return
        try:
            original(request)
        except Exception as error:
            if recorder:
                login.record(recorder, {}, error)
            raise
        by = request._authenticator
        _note(login, lambda: {"user": request.user, "by": known.index(by)} if by else {})

    patcher.patch(module.Request, "_authenticate", authenticate)


def patch_flask_sessions(module: Any) -> None:
    login = Login("flask_session", module.__name__)

    def open_session(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        session = original(*args, **kwargs)
        if facts := login.taped(current()):
            session = module.SecureCookieSession() if session is None else session
            session.update(facts["session"])
            session.modified = False
        elif isinstance(session, dict) and dict.__len__(session):
            # Through `dict`, since a session that was read adds `Vary: Cookie` to the response.
            _note(login, lambda: {"session": dict(dict.items(session))})
        return session

    def save_session(original: Any, /, *args: Any, **kwargs: Any) -> None:
        if current():
            tool_code.note(login.name, args[0])
        if not _is_replay():
            original(*args, **kwargs)

    def cover(interface: Any) -> None:
        patcher.patch(interface, "open_session", open_session)
        patcher.patch(interface, "save_session", save_session)

    patcher.each_subclass(module.SessionInterface, cover)


def patch_flask_login(module: Any) -> None:
    login = Login("flask_login", module.__name__)

    def load_user(original: Any, manager: Any, /) -> Any:
        for loader in ("_user_callback", "_request_callback") if current() else ():
            tool_code.note(login.name, getattr(manager, loader, None))
        if facts := login.taped(current()):
            return manager._update_request_context_with_user(facts["user"])
        result = original(manager)
        _note(login, lambda: {"user": module.g._login_user})
        return result

    patcher.patch(module.LoginManager, "_load_user", load_user)


def patch_starlette_sessions(module: Any) -> None:
    login = Login("starlette_session", module.__name__)

    def construct(original: Any, middleware: Any, /, *args: Any, **kwargs: Any) -> None:
        original(middleware, *args, **kwargs)
        app = middleware.app

        async def with_session(scope: Any, receive: Any, send: Any) -> None:
            if facts := login.taped(current()):
                scope["session"].update(facts["session"])
            elif scope.get("session"):
                _note(login, lambda: {"session": dict(dict.items(scope["session"]))})
            await app(scope, receive, send)

        middleware.app = with_session

    patcher.patch(module.SessionMiddleware, "__init__", construct)
