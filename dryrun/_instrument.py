import os
from collections.abc import Iterable
from typing import Any

from dryrun.runtime import _threads
from dryrun.runtime._process import process
from dryrun.safety import tripwire
from dryrun.safety.policy import allowlist


def _listed(values: Any) -> tuple[Any, ...]:
    return (values,) if isinstance(values, str | os.PathLike) else tuple(values)


def instrument(
    *,
    reads: Iterable[str] = (),
    allow: Iterable[str | os.PathLike[str]] = (),
    model_endpoints: Iterable[str] = (),
    hosted_tools: Iterable[str] = (),
    trusted_mcp: Iterable[str] = (),
    keep_responses: bool | None = None,
    max_model_response: int | None = None,
) -> None:
    """Record model calls, cover the frameworks in use, and in a shadow process arm the tripwire.

    Call it before the agent handles a request, whether or not its libraries are imported yet.

    - `reads`: names of framework tools that change nothing.
    - `allow`: hosts, URLs, paths and `exec:PROGRAM`s that the tripwire lets through.
    - `model_endpoints`: base URLs of models besides the known providers', such as your gateway's.
    - `hosted_tools`: provider-hosted tools that a shadow process may use.
    - `trusted_mcp`: MCP servers whose `readOnlyHint` is believed.
    - `keep_responses`: record each model response whole, for cassettes.
    - `max_model_response`: the bytes of one model response that are read for recording.
    """
    # Imported here, to keep `import dryrun` quick.
    from dryrun.integrations import _installer, _libraries, frameworks, models
    from dryrun.safety._hosted_tools import allowed_hosted_tools
    from dryrun.safety.wall import inside as wall

    names = _listed(reads)
    if not all(isinstance(name, str) for name in names):
        raise TypeError("instrument(reads=...) takes the tools' names, as strings")
    entries = _listed(allow)
    for entry in (*entries, *wall.launcher_entries()):
        allowlist.add(entry)
    process.reads.update(names)
    _threads.install()
    if process.shadow:
        tripwire.install()
        wall.install(entries)
    if tools := _listed(hosted_tools):
        allowed_hosted_tools.clear()
        allowed_hosted_tools.update(tools)
    frameworks.trusted_mcp_servers.update(_listed(trusted_mcp))
    models.settings.update(_listed(model_endpoints), keep_responses, max_model_response)
    if _installer.install(_libraries.GUARDS):
        # A test can turn a live process into a shadow one. The model hooks must then be put back in
        # front of the new guards and the tripwire, or those would stop the model calls.
        _installer.forget(_libraries.MODEL_CLIENTS)
        models.patcher.undo()
    _installer.install(_libraries.MODEL_CLIENTS + _libraries.FRAMEWORKS)
    process.instrumented = True


def replay_logins() -> None:
    """Replay as the user whom the framework logged in, and with their session.

    It covers Django's users and sessions, Django REST framework, Flask's sessions, Flask-Login,
    Flask-WTF's CSRF check and Starlette's sessions. For your own check, use `@dryrun.user`.
    """
    from dryrun.integrations import _installer, _libraries

    _installer.install(_libraries.LOGINS)
