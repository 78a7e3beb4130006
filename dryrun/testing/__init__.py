"""Offline, deterministic tests for agents."""

from typing import TYPE_CHECKING, Any

from dryrun.testing._model import ScriptedModel
from dryrun.testing._script import Prompt, Reply

if TYPE_CHECKING:
    from dryrun.testing._dry_run import DryRun

__all__ = ["DryRun", "Prompt", "Reply", "ScriptedModel"]


def __getattr__(name: str) -> Any:
    # It brings in pydantic and the diff, which a scripted model alone does not need.
    if name == "DryRun":
        from dryrun.testing._dry_run import DryRun

        return DryRun
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
