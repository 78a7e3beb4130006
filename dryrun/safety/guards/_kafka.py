"""Kafka: kafka-python, aiokafka and confluent-kafka.

Producing is an effect. Reading assigned partitions works. Joining a group or committing would
take messages from the live consumers, and beginning transactions would fence the live producer.
"""

import asyncio
import importlib
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from dryrun.runtime._process import process
from dryrun.safety.guards._job_options import message_headers, with_options
from dryrun.safety.guards._jobs import HandOff, hands_off, payload
from dryrun.safety.guards._rules import (
    answered,
    check_first,
    guard,
    is_guarding,
    is_private,
    opens_connections,
    patcher,
    stop,
)
from dryrun.safety.wall import admit

_ADMIN_WRITES = (
    *("create_", "delete_", "alter_", "incremental_alter_", "elect_", "perform_", "remove_"),
    *("reset_", "update_", "abort_"),
)
_ANY_PARTITION = -1
_TRANSACTIONS = (
    *("init_transactions", "begin_transaction", "commit_transaction", "abort_transaction"),
    "send_offsets_to_transaction",
)


def _addresses(servers: Any) -> list[str]:
    listed = servers.split(",") if isinstance(servers, str) else servers or ["localhost:9092"]
    return [each.strip().rpartition("://")[2] for each in listed]


def _url(client: Any) -> str:
    """A client that was made before `instrument()` has no servers that are known."""
    return f"kafka://{_addresses(getattr(client, '_dryrun_servers', 'unknown'))[0]}"


def _on_construction(owner: Any, change: Callable[[dict[str, Any]], None] | None = None) -> None:
    def construct(original: Any, client: Any, /, *args: Any, **settings: Any) -> None:
        client._dryrun_servers = settings.get("bootstrap_servers")
        if change and not is_private(_url(client)):
            change(settings)
            if "allow_auto_create_topics" in getattr(owner, "DEFAULT_CONFIG", ()):
                settings["allow_auto_create_topics"] = False
            if args and settings.get("group_id"):  # topics, to which it subscribes
                stop("kafka", _url(client), f"joining the group {settings['group_id']}")
        client._dryrun_group = settings.get("group_id")
        original(client, *args, **settings)

    guard(owner, "__init__", construct)


def _refuse(owner: Any, name: str, only_in_group: bool = False) -> None:
    def check(client: Any, *_: Any, **__: Any) -> None:
        harmless = only_in_group and getattr(client, "_dryrun_group", "unknown") is None
        if not harmless and not is_private(_url(client)):
            stop("kafka", _url(client), name)

    if hasattr(owner, name):
        check_first(owner, name, check)


def _guard_admin(owner: Any) -> None:
    for name in dir(owner):
        if name.startswith(_ADMIN_WRITES):
            _refuse(owner, name)


def _skip_transactions(owner: Any) -> None:
    def skip(original: Any, client: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_private(_url(client)):
            return original(client, *args, **kwargs)
        return answered(original, None)

    for name in _TRANSACTIONS:
        if hasattr(owner, name):
            guard(owner, name, skip)


def _record(
    producer: Any, topic: str, value: Any, key: Any, handle: Any, options: dict[str, Any]
) -> HandOff:
    partition = options.get("partition")
    arguments = with_options(
        {"topic": topic, "key": payload(key), "value": payload(value)},
        partition=None if partition == _ANY_PARTITION else partition,
        headers=message_headers(options.get("headers")),
    )
    return HandOff("kafka.produce", arguments, handle, broker=lambda: _url(producer))


def _metadata(record_type: Any, topic: str) -> Any:
    known = {"topic": topic, "topic_partition": (topic, 0), "timestamp": int(time.time() * 1000)}
    return record_type(**(dict.fromkeys(record_type._fields, 0) | known))


def _guard_python_clients(producer: Any, consumer: Any, admin: Any) -> None:
    _on_construction(producer, lambda settings: settings.pop("transactional_id", None))
    _on_construction(consumer, lambda settings: settings.update(enable_auto_commit=False))
    _on_construction(admin)
    _skip_transactions(producer)
    _guard_admin(admin)
    _refuse(consumer, "subscribe", only_in_group=True)
    for name in ("commit", "commit_async"):
        _refuse(consumer, name)


def install_kafka_python(kafka: Any) -> None:
    if not hasattr(kafka, "KafkaProducer"):  # a module of the agent's own
        return

    class Delivered(kafka.future.Future):  # type: ignore[misc]
        def get(self, timeout: float | None = None) -> Any:
            return self.value

    def record(
        producer: Any, topic: str, value: Any = None, key: Any = None, *rest: Any, **options: Any
    ) -> HandOff:
        def handle(_: str | None) -> Any:
            return Delivered().success(_metadata(kafka.producer.future.RecordMetadata, topic))

        options |= zip(("headers", "partition"), rest, strict=False)
        return _record(producer, topic, value, key, handle, options)

    hands_off(kafka.KafkaProducer, "send", record)
    if process.shadow:
        _guard_python_clients(kafka.KafkaProducer, kafka.KafkaConsumer, kafka.KafkaAdminClient)
        if hasattr(kafka, "net"):
            opens_connections(kafka.net.inet.KafkaNetSocket, "connect_ex")
        else:  # before version 3
            opens_connections(kafka.conn.BrokerConnection, "connect")


def install_aiokafka(aiokafka: Any) -> None:
    def record(
        producer: Any, topic: str, value: Any = None, key: Any = None, *rest: Any, **options: Any
    ) -> HandOff:
        def handle(_: str | None) -> Any:
            delivered = asyncio.get_running_loop().create_future()
            delivered.set_result(_metadata(aiokafka.structs.RecordMetadata, topic))
            return delivered

        options |= zip(("partition", "timestamp_ms", "headers"), rest, strict=False)
        return _record(producer, topic, value, key, handle, options)

    hands_off(aiokafka.AIOKafkaProducer, "send", record)
    if process.shadow:
        admin = importlib.import_module("aiokafka.admin").AIOKafkaAdminClient
        _guard_python_clients(aiokafka.AIOKafkaProducer, aiokafka.AIOKafkaConsumer, admin)
        _refuse(aiokafka.AIOKafkaProducer, "send_batch")
        opens_connections(aiokafka.conn.AIOKafkaConnection, "connect")
        check_first(aiokafka.conn.AIOKafkaConnection, "send", _create_no_topic)


def _create_no_topic(connection: Any, request: Any, *_: Any, **__: Any) -> None:
    """aiokafka has no setting for it, and a broker creates a topic that it is asked about."""
    url = f"kafka://{connection.host}:{connection.port}"
    if hasattr(request, "_allow_auto_topic_creation") and not is_private(url):
        request._allow_auto_topic_creation = False


def _construct_native(original: Any, client: Any, /, *args: Any, **settings: Any) -> None:
    """librdkafka connects, and commits, from threads of its own."""
    settings = dict(args[0] if args else settings.pop("conf", {})) | settings
    client._dryrun_servers = settings.get("bootstrap.servers") or settings.get(
        "metadata.broker.list"
    )
    for address in _addresses(client._dryrun_servers):
        host, _, port = address.rpartition(":") if ":" in address else (address, "", "9092")
        admit(host.strip("[]"), int(port))
    if is_guarding() and not is_private(_url(client)):
        settings.pop("transactional.id", None)
        settings["allow.auto.create.topics"] = False
        if hasattr(client, "assign"):
            settings["enable.auto.commit"] = False
    original(client, settings)


def _delivered_message(topic: str, key: Any, value: Any) -> Any:
    """Most versions of confluent-kafka let no one else make a `Message`."""
    key, value = (each.encode() if isinstance(each, str) else each for each in (key, value))
    fields = {"topic": topic, "key": key, "value": value, "partition": 0, "offset": 0}
    fields |= {"error": None, "headers": None, "latency": 0.0, "timestamp": (0, -1)}
    return SimpleNamespace(**{name: partial(fields.get, name) for name in fields})


def install_confluent(module: Any) -> None:
    producer, consumer = module.cimpl.Producer, module.cimpl.Consumer

    def record(
        client: Any, topic: str, value: Any = None, key: Any = None, *rest: Any, **options: Any
    ) -> HandOff:
        def handle(_: str | None) -> None:
            callbacks = (options.get("on_delivery"), options.get("callback"))
            if callback := next(filter(callable, callbacks), None):
                callback(None, _delivered_message(topic, key, value))

        names = ("partition", "callback", "on_delivery", "timestamp", "headers")
        options |= zip(names, rest, strict=False)
        return _record(client, topic, value, key, handle, options)

    hands_off(producer, "produce", record)
    if not process.shadow:
        return

    def check_assignment(client: Any, *_: Any) -> None:
        if not hasattr(client, "_dryrun_servers"):
            stop("kafka", _url(client), "a consumer from before instrument(), which may commit")

    # A constructor in C cannot be patched, so its class gets a subclass.
    for base in (producer, consumer):
        subclass = type(base.__name__, (base,), {"__module__": base.__module__})
        patcher.patch(subclass, "__init__", _construct_native)
        patcher.replace(module, base.__name__, subclass)
    admin = importlib.import_module("confluent_kafka.admin").AdminClient
    for owner in (module.SerializingProducer, module.DeserializingConsumer, admin):
        patcher.patch(owner, "__init__", _construct_native)
    _skip_transactions(producer)
    _guard_admin(admin)
    _refuse(producer, "produce_batch")
    for name in ("subscribe", "commit"):
        _refuse(consumer, name)
    for name in ("assign", "incremental_assign"):
        check_first(consumer, name, check_assignment)
    if hasattr(module, "ShareConsumer"):
        _refuse(module.ShareConsumer, "subscribe")
