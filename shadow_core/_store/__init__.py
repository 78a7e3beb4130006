"""The only code that knows Redis keys. Each part has a module; a feature's part takes the link."""

from typing import Self

from shadow_core._config._root import Config
from shadow_core._store._backlog import Backlog
from shadow_core._store._comparisons import Comparisons
from shadow_core._store._evidence import Evidence
from shadow_core._store._link import Link, StoreError
from shadow_core._store._recording import Recorder
from shadow_core._store._retention import Retention
from shadow_core._store._runs import Runs
from shadow_core._store._status import Status

__all__ = ["Store", "StoreError"]


class Store:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.link = Link(config)
        self.backlog = Backlog(self.link)
        self.runs = Runs(self.link)
        self.record = Recorder(self.link)
        self.evidence = Evidence(self.link)
        self.comparisons = Comparisons(self.link)
        self.status = Status(self.link)
        self.retention = Retention(self.link)

    async def ping(self) -> None:
        await self.link.call(self.link.redis.ping())

    async def server_info(self) -> dict[str, object]:
        return dict(await self.link.call(self.link.redis.info()))

    async def close(self) -> None:
        await self.link.redis.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
