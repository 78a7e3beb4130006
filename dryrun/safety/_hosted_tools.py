"""Refuses a model request with which the provider itself could write, or bill a customer."""

import functools
from collections.abc import Collection

from dryrun.runtime._process import log, process
from dryrun.safety.tripwire import block
from shadow_core.wire import ModelCall, hosted_writes

allowed_hosted_tools: set[str] = set()  # named in instrument(hosted_tools=...)


def refuse_hosted_writes(
    call: ModelCall, own: Collection[str] = (), headers: Collection[str] = ()
) -> None:
    if process.shadow and (names := hosted_writes(call, allowed_hosted_tools, own, headers)):
        advice = f"If it changes nothing real, call dryrun.instrument(hosted_tools={names})"
        _warn_once(f"a shadow process refused a model request that uses {names}. {advice}")
        block("hosted_tool", ", ".join(names), advice)


@functools.lru_cache(maxsize=100)
def _warn_once(text: str) -> None:
    """The agent or its framework may swallow the error, and the advice with it."""
    log.warning("%s", text)
