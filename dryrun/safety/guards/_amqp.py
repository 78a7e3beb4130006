"""AMQP channels: pika, py-amqp (under kombu) and aiormq (under aio-pika).

Publishing is an effect. Taking a message from a queue is a write, since it keeps the message from
the live consumer. Declaring only checks that the queue or exchange exists.
"""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from dryrun.runtime._process import process
from dryrun.safety.guards._job_options import message_options, with_options
from dryrun.safety.guards._jobs import HandOff, hands_off, payload
from dryrun.safety.guards._rules import (
    answered,
    check_first,
    guard,
    is_async,
    is_private,
    opens_connections,
    stop,
    url_of,
)

UrlOf = Callable[[Any], str]  # from a channel

_STOPPED = (
    *("basic_get", "basic_consume", "queue_purge", "queue_delete", "queue_unbind"),
    *("exchange_delete", "exchange_unbind"),
)
_own_queues: set[str] = set()  # exclusive ones, which end with this process's connection


def _given(function: Any, args: Any, kwargs: Any) -> inspect.BoundArguments:
    return inspect.signature(function).bind(*args, **kwargs)


def _subject(given: inspect.BoundArguments) -> str:
    names = ("queue", "destination", "exchange")
    return str(next((given.arguments[name] for name in names if name in given.arguments), ""))


def _guard_channel(owner: Any, url: UrlOf) -> None:
    def refuse(name: str) -> None:
        method = getattr(owner, name)

        def check(channel: Any, /, *args: Any, **kwargs: Any) -> None:
            subject = _subject(_given(method, (channel, *args), kwargs))
            is_own = subject in _own_queues or subject == "amq.rabbitmq.reply-to"
            if not is_own and not is_private(url(channel)):
                stop("amqp", url(channel), f"{name} {subject}")

        check_first(owner, name, check)

    @contextlib.contextmanager
    def passively(original: Any, channel: Any, given: inspect.BoundArguments) -> Iterator[None]:
        asked = given.arguments
        creates = not (asked.get("passive") or asked.get("exclusive") or is_private(url(channel)))
        if creates and _subject(given):
            asked["passive"] = True
        elif creates:
            asked["exclusive"] = True  # named by the server, so that no one else knows it
        try:
            yield
        except Exception as error:
            if creates and "NOT_FOUND" in str(error):
                stop("amqp", url(channel), f"{original.__name__} {_subject(given)}")
            raise

    def note(given: inspect.BoundArguments, reply: Any) -> Any:
        if given.arguments.get("exclusive") and not given.arguments.get("passive"):
            _own_queues.add(getattr(getattr(reply, "method", reply), "queue", _subject(given)))
        return reply

    def declare(original: Any, channel: Any, /, *args: Any, **kwargs: Any) -> Any:
        with passively(original, channel, given := _given(original, (channel, *args), kwargs)):
            return note(given, original(*given.args, **given.kwargs))

    async def adeclare(original: Any, channel: Any, /, *args: Any, **kwargs: Any) -> Any:
        with passively(original, channel, given := _given(original, (channel, *args), kwargs)):
            return note(given, await original(*given.args, **given.kwargs))

    def bind(original: Any, channel: Any, /, *args: Any, **kwargs: Any) -> Any:
        """AMQP cannot ask whether a binding exists, and apps bind at every start."""
        given = _given(original, (channel, *args), kwargs)
        if _subject(given) in _own_queues or is_private(url(channel)):
            return original(channel, *args, **kwargs)
        process.count("bindings_not_sent")
        if callback := given.arguments.get("callback"):
            callback(None)
        return answered(original, None)

    for name in _STOPPED:
        refuse(name)
    for name in ("queue_declare", "exchange_declare"):
        guard(owner, name, adeclare if is_async(getattr(owner, name)) else declare)
    for name in ("queue_bind", "exchange_bind"):
        guard(owner, name, bind)


def _cover(owner: Any, url: UrlOf, *publishing: str, confirmation: Any = lambda _: None) -> None:
    method = owner.basic_publish

    def message(channel: Any, /, *args: Any, **kwargs: Any) -> HandOff:
        given = _given(method, (channel, *args), kwargs).arguments
        arguments = {
            "exchange": given.get("exchange", ""),
            "routing_key": given.get("routing_key", ""),
            "body": payload(given["msg"].body if "msg" in given else given["body"]),
        }
        if "msg" in given:
            properties = given["msg"].properties
        else:
            names = ("expiration", "priority", "headers")
            properties = {name: getattr(given.get("properties"), name, None) for name in names}
        arguments = with_options(arguments, **message_options(properties))
        return HandOff("amqp.publish", arguments, confirmation, broker=lambda: url(channel))

    for name in publishing:
        hands_off(owner, name, message)
    if process.shadow:
        _guard_channel(owner, url)


def _url(host: Any, port: Any, virtual_host: str, tls: Any) -> str:
    return url_of("amqps" if tls else "amqp", host, port, virtual_host.strip("/"))


def install_pika(pika: Any) -> None:
    def url(channel: Any) -> str:
        given = getattr(channel, "_impl", channel).connection.params
        return _url(given.host, given.port, given.virtual_host, given.ssl_options)

    # A blocking channel waits for the broker's answer to what the channel inside it sends.
    for owner in (pika.adapters.blocking_connection.BlockingChannel, pika.channel.Channel):
        _cover(owner, url, "basic_publish")
    if process.shadow:
        utilities = sys.modules["pika.adapters.utils.io_services_utils"]
        opens_connections(utilities._AsyncSocketConnector, "_start_async")
        if hasattr(getattr(pika, "compat", None), "_nonblocking_socketpair"):  # before 1.4
            opens_connections(pika.compat, "_nonblocking_socketpair")


def install_amqp(amqp: Any) -> None:
    def url(channel: Any) -> str:
        connection = channel.connection
        host, port = amqp.transport.to_host_port(connection.host)
        return _url(host, port, connection.virtual_host, connection.ssl)

    _cover(amqp.Channel, url, "basic_publish", "basic_publish_confirm")
    if process.shadow:
        opens_connections(amqp.transport._AbstractTransport, "_connect")


def install_aiormq(aiormq: Any) -> None:
    def url(channel: Any) -> str:
        given = channel.connection.url
        return _url(given.host, given.port, channel.connection.vhost, given.scheme == "amqps")

    _cover(aiormq.Channel, url, "basic_publish", confirmation=lambda _: aiormq.spec.Basic.Ack())
    if process.shadow:
        opens_connections(aiormq.Connection, "connect")
