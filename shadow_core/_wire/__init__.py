"""The model APIs on the wire. Standard library only, and no I/O, since agents import it."""

from shadow_core._wire._hosted import hosted_writes
from shadow_core._wire._json import text_of
from shadow_core._wire._reader import MAX_BYTES, TurnReader, read_turn
from shadow_core._wire._requests import (
    Api,
    ModelCall,
    is_model_path,
    model_call,
    offered_tools,
    system_prompt,
)

__all__ = [
    "MAX_BYTES",
    "Api",
    "ModelCall",
    "TurnReader",
    "hosted_writes",
    "is_model_path",
    "model_call",
    "offered_tools",
    "read_turn",
    "system_prompt",
    "text_of",
]
