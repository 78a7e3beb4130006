"""What the roles share in Redis: the backlog, the evidence and their status. Internal.

A feature keeps its own keys in its own folder, and reaches them through `shadow_store.types`.
"""

from typing import Generic, Self

from shadow_store._comparisons import Comparisons
from shadow_store._retention import Retention
from shadow_store._runs import Runs
from shadow_store.answers import StoredAnswers
from shadow_store.backlog import Backlog
from shadow_store.evidence import StoredEvidence
from shadow_store.link import AnyConfig, Link, StoreError as StoreError
from shadow_store.migrations import migrate
from shadow_store.pauses import StoredPauses
from shadow_store.recording import Committer
from shadow_store.status import Status


class Store(Generic[AnyConfig]):
    def __init__(self, config: AnyConfig, *, migrating: bool = False) -> None:
        """With `migrating`, the first use of Redis runs any migrations that are due.

        The hub, the worker and the jobs ask for that. The gateway must never wait for it, and
        `doctor` changes nothing.
        """
        self.config = config
        self.link = Link(config)
        if migrating:
            self.link.before_first_call(migrate)
        self.backlog = Backlog(self.link)
        self.runs = Runs(self.link)
        self.pauses = StoredPauses(self.link)
        self.record = Committer(self.link)
        self.evidence = StoredEvidence(self.link)
        self.answers = StoredAnswers(self.link)
        self.comparisons = Comparisons(self.link)
        self.status = Status(self.link)
        self.retention = Retention(self.link)

    async def ping(self) -> None:
        """With a key, since any node of a cluster answers PING, even while the cluster is down."""
        await self.link.call(self.link.redis.exists(self.link.prefix))

    async def server_info(self) -> dict[str, object]:
        return dict(await self.link.call(self.link.redis.info()))

    async def rewrite_files(self) -> None:
        """Have the server begin to write its append-only file again, from what it holds now."""
        await self.link.call(self.link.redis.config_set("aof-use-rdb-preamble", "no"))
        await self.link.call(self.link.redis.bgrewriteaof())

    async def close(self) -> None:
        await self.link.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
