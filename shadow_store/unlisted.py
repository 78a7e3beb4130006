"""Endpoints that the primary asks as it would a model, and that nobody has said are models."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from shadow_core.model_endpoints import how_to_list, is_model_endpoint
from shadow_core.record import Record
from shadow_core.replay import Handshake
from shadow_store.link import Link
from shadow_store.status import State

_MAX_STORED = 20


@dataclass(frozen=True, slots=True)
class UnlistedEndpoint(Record):
    url: str
    version: str  # the primary's, like the build
    build: str
    epoch: int = 0

    def advice(self) -> str:
        return (
            f"the primary asks {self.url} as it would a model, but that is no known provider, so "
            f"those requests are not replayed: {how_to_list(self.url)}"
        )


def is_listed(url: str, in_config: Sequence[str], handshakes: Iterable[Handshake]) -> bool:
    """In the config, or in the code of every shadow agent."""
    lists = [each.model_endpoints for each in handshakes if each.mode == "shadow"] or [[]]
    return all(is_model_endpoint(url, [*in_config, *in_code]) for in_code in lists)


class UnlistedEndpoints:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._key = link.key("unlisted_endpoints")

    async def add(self, found: Iterable[UnlistedEndpoint]) -> None:
        pipeline = self._link.redis.pipeline(transaction=False)
        pipeline.zadd(self._key, {each.to_json(): time.time() for each in found})
        await self._link.call(pipeline.zremrangebyrank(self._key, 0, -_MAX_STORED - 1).execute())

    async def advice(self, state: State) -> Mapping[str, str]:
        """By URL. Each stands until it is listed, the primary runs other code, or a reset."""
        stored = await self._link.call(self._link.redis.zrange(self._key, 0, -1))
        status = state.agents.get("primary")
        primary = status.handshake if status and not status.problem else None
        return {
            each.url: each.advice()
            for each in map(UnlistedEndpoint.from_json, stored)
            if each.epoch == state.epoch
            and state.primary_version in (None, each.version)
            and not (primary and _has_moved_on(primary, each))
            and not is_listed(each.url, self._link.config.model_endpoints, state.handshakes)
        }


def _has_moved_on(primary: Handshake, found: UnlistedEndpoint) -> bool:
    return primary.build != found.build or is_model_endpoint(found.url, primary.model_endpoints)
