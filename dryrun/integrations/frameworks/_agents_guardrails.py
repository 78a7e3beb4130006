"""The OpenAI Agents SDK's guardrails. One that trips takes over the run, so it is a step."""

from typing import Any

from dryrun.integrations.frameworks import patcher
from dryrun.runtime._patching import require
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from shadow_core.run import Call

_CLASSES = ("InputGuardrail", "OutputGuardrail", "ToolInputGuardrail", "ToolOutputGuardrail")


def install(agents: Any) -> None:
    for name in _CLASSES:
        patcher.patch(require(agents, name), "run", _run)


async def _run(original: Any, guardrail: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = await original(guardrail, *args, **kwargs)
    tripped = None
    with process.guard("guardrail"):
        tripped = guardrail.get_name() if _has_tripped(result) else None
    if tripped and (recorder := current()):
        recorder.add(Call(tripped, {}, "read", handoff=True, guardrail=True))
    return result


def _has_tripped(result: Any) -> bool:
    if hasattr(result, "behavior"):  # a tool's guardrail
        return bool(result.behavior["type"] != "allow")
    return bool(result.output.tripwire_triggered)
