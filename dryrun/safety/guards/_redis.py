"""redis-py and valkey-py, at the connection: pipelines, clusters and every wrapper end up there."""

from collections.abc import Iterator
from typing import Any

from dryrun.safety.guards._redis_commands import SCRIPTS, SERVER_WIDE, is_harmless
from dryrun.safety.guards._rules import guard, is_async, is_private, opens_connections, stop, url_of

_REFUSED_SCRIPT = ("not allowed from read-only scripts", "write flag using *_ro command")


def _url(connection: Any, database: Any = None) -> str:
    host, port = getattr(connection, "host", None), getattr(connection, "port", None)
    return url_of("redis", host, port, database or connection.db or 0)


def _commands(packed: bytes) -> Iterator[list[bytes]]:
    """Raises ValueError on anything but arrays of bulk strings."""
    position = 0

    def number(mark: bytes) -> int:
        nonlocal position
        if packed[position : position + 1] != mark:
            raise ValueError
        start, position = position + 1, packed.index(b"\r\n", position) + 2
        return int(packed[start:position])

    while position < len(packed):
        words = []
        for _ in range(number(b"*")):
            length = number(b"$")
            words.append(packed[position : position + length])
            position += length + 2
        yield words


def _packed(words: list[bytes]) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)


def _send(original: Any, connection: Any, command: Any, *args: Any, **kwargs: Any) -> Any:
    """A pipeline comes as one piece, so none of it is sent if any of it is stopped."""
    chunks = [command] if isinstance(command, str | bytes) else list(command)
    url = _url(connection)
    try:
        whole = b"".join(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)
        commands = list(_commands(whole))
    except ValueError:
        stop("redis", url, "bytes that are no command")
    private, rewritten = is_private(url), False
    for words in commands:
        name = words[0].decode("latin-1").lower()
        if private:
            _check_private(connection, name, words)
        elif name in SCRIPTS:
            words[0], rewritten = words[0] + b"_RO", True
        elif not is_harmless(name, words[1:]):
            stop("redis", url, name.upper())
    sent = [b"".join(map(_packed, commands))] if rewritten else chunks
    return original(connection, sent, *args, **kwargs)


def _check_private(connection: Any, name: str, words: list[bytes]) -> None:
    if name == "select":
        reached = _url(connection, words[-1])
    elif name in SERVER_WIDE and not is_harmless(name, words[1:]):
        reached = _url(connection).rpartition("/")[0]
    else:
        return
    if not is_private(reached):
        stop("redis", reached, name.upper())


def _check_reply(connection: Any, reply: Any) -> None:
    for each in reply if isinstance(reply, list) else [reply]:  # EXEC lists its errors
        if isinstance(each, Exception) and any(text in str(each) for text in _REFUSED_SCRIPT):
            stop("redis", _url(connection), "a script that writes")


def _read(original: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        reply = original(connection, *args, **kwargs)
        _check_reply(connection, reply)
    except Exception as error:
        if _is_refusal(error):
            connection.disconnect()  # the rest of a pipeline's replies will not be read
        _check_reply(connection, error)
        raise
    return reply


async def _aread(original: Any, connection: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        reply = await original(connection, *args, **kwargs)
        _check_reply(connection, reply)
    except Exception as error:
        if _is_refusal(error):
            await connection.disconnect()
        _check_reply(connection, error)
        raise
    return reply


def _is_refusal(error: Exception) -> bool:
    return any(text in str(error) for text in _REFUSED_SCRIPT)


def install(module: Any) -> None:
    """`module` is the sync or the asyncio `connection` module."""
    base = module.AbstractConnection
    guard(base, "send_packed_command", _send)
    guard(base, "read_response", _aread if is_async(base.read_response) else _read)
    for owner in (module.Connection, module.UnixDomainSocketConnection):
        opens_connections(owner, "_connect")
