"""The model APIs on the wire. Standard library only, and no I/O, since agents import it."""

from shadow_core._wire._json import text_of
from shadow_core._wire._requests import Api, ModelCall, is_model_path, model_call, system_prompt

__all__ = ["Api", "ModelCall", "is_model_path", "model_call", "system_prompt", "text_of"]
