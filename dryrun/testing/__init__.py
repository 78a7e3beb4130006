"""Offline, deterministic tests for agents."""

from dryrun.testing._model import ScriptedModel
from dryrun.testing._script import Prompt, Reply

__all__ = ["Prompt", "Reply", "ScriptedModel"]
