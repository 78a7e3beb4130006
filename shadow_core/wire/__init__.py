"""The model APIs on the wire. Standard library only, and no I/O, since agents import it."""

from shadow_core.wire._event_stream import (
    EVENT_STREAM,
    EventStreamDecoder,
    as_event_stream,
)
from shadow_core.wire._growing import GrowingRequests as GrowingRequests
from shadow_core.wire._hosted import hosted_writes, without_storing
from shadow_core.wire._opening import conversation_lines as conversation_lines
from shadow_core.wire._reader import MAX_BYTES, TurnReader, read_turn
from shadow_core.wire._requests import (
    Api,
    ModelCall,
    is_model_path,
    model_call,
    offered_tools,
    system_prompt,
)
from shadow_core.wire._rewrite import (
    for_shadow as for_shadow,
    merged as merged,
    signatures_in as signatures_in,
    with_model as with_model,
    with_system_prompt as with_system_prompt,
    without_thinking as without_thinking,
)
from shadow_core.wire.shapes import text_of

__all__ = [
    "EVENT_STREAM",
    "MAX_BYTES",
    "Api",
    "EventStreamDecoder",
    "ModelCall",
    "TurnReader",
    "as_event_stream",
    "hosted_writes",
    "is_model_path",
    "model_call",
    "offered_tools",
    "read_turn",
    "system_prompt",
    "text_of",
    "without_storing",
]
