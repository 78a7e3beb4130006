"""The rq queues. Slow jobs have their own, so that they never hold up an alert or a rollback."""

import functools
from typing import Any, Literal

from rq import Queue
from rq.serializers import JSONSerializer

from shadow_store.link import blocking_client, key_prefix, redis_url
from shadowlane.config import Config

QueueName = Literal["steps", "alerts", "slow"]
QUEUES: tuple[QueueName, ...] = ("steps", "alerts", "slow")


def queue(config: Config, name: QueueName, connection: Any = None) -> Queue:
    return Queue(
        f"shadowlane-{config.name}-{name}",
        connection=connection or _shared_client(redis_url(config), key_prefix(config)),
        serializer=JSONSerializer,
    )


_shared_client = functools.cache(blocking_client)
