"""`kind: model`: a request with no key belongs to the conversation that its messages show."""

from dataclasses import replace

from shadow_core.conversation_histories import Histories
from shadow_core.traffic import Mirrored
from shadow_store.config import ServiceConfig
from shadow_worker._model_target import turn_asked_for
from shadow_worker.targets import Skip


class ModelConversations:
    """In the worker and not the gateway, so that no user waits for a history to be read."""

    def __init__(self, config: ServiceConfig) -> None:
        self._config = config
        self._histories = Histories()

    def keyed(self, mirrored: Mirrored) -> Mirrored:
        config = self._config
        if config.kind != "model" or mirrored.conversation or "none" in config.mirror.conversation:
            return mirrored
        try:
            key = self._histories.conversation(turn_asked_for(config, mirrored.request))
        except Skip:
            return mirrored
        return replace(mirrored, conversation=str(key), keyed_by=key.source) if key else mirrored
