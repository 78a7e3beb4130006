"""Puts the agent's prefix before rq's keys, unknown to rq.

So one ACL pattern covers all of an agent's keys, and a cluster keeps them in one slot. rq's own
setting for this is fixed for a whole process on import, before any config has been read.
"""

from typing import Any

from shadow_store._cluster import Connection, with_mixin


def prefix_rq_keys(pool: Any, prefix: str) -> None:
    pool.connection_class = with_mixin(_Prefixing, pool.connection_class)
    pool.connection_kwargs["key_prefix"] = prefix


class _Prefixing(Connection):  # type: ignore[misc]
    def __init__(self, key_prefix: str, **options: Any) -> None:
        super().__init__(**options)
        self._prefix = key_prefix.encode()

    def send_command(self, *words: Any, **options: Any) -> None:
        super().send_command(*map(self._with_prefix, words), **options)

    def pack_commands(self, commands: Any) -> Any:
        return super().pack_commands([[*map(self._with_prefix, words)] for words in commands])

    def read_response(self, *arguments: Any, **options: Any) -> Any:
        return self._without_prefix(super().read_response(*arguments, **options))

    def _with_prefix(self, word: Any) -> Any:
        if isinstance(word, str) and word.startswith("rq:"):
            word = word.encode()
        return self._prefix + word if isinstance(word, bytes) and word.startswith(b"rq:") else word

    def _without_prefix(self, reply: Any) -> Any:
        if isinstance(reply, list):
            return [self._without_prefix(item) for item in reply]
        return reply.removeprefix(self._prefix) if isinstance(reply, bytes) else reply
