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
    - `model_endpoints`: if given, the only base URLs that count as model APIs.
    - `hosted_tools`: provider-hosted tools that a shadow process may use.
    - `trusted_mcp`: MCP servers whose `readOnlyHint` is believed.
    - `keep_responses`: record each model response whole, for cassettes.
    - `max_model_response`: the bytes of one model response that are read for recording.
    """
    # With `_coverage`, so that no user's request has to wait for its import.
    from dryrun.integrations import (
        frameworks,
        models,
    )
    from dryrun.safety import guards
    from dryrun.safety.wall import inside as wall
    from dryrun.tools import _coverage  # noqa: F401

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
    guards.install()
    models.install(
        endpoints=_listed(model_endpoints),
        hosted_tools=_listed(hosted_tools),
        keep_responses=keep_responses,
        max_response_bytes=max_model_response,
    )
    frameworks.install(trusted_mcp=_listed(trusted_mcp))
    process.instrumented = True
