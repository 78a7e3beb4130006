"""The addresses behind an upstream's name, kept current and taken in turn."""

import asyncio
import contextlib
import ipaddress
import itertools
import socket
import time

_SHUN_SECONDS = 10


class Addresses:
    def __init__(self, host: str) -> None:
        self._host = host
        self._is_name = True
        self.known: dict[str, int] = {}  # with its family, in the resolver's order
        with contextlib.suppress(ValueError):
            self.known, self._is_name = {host: ipaddress.ip_address(host).version}, False
        self._shunned: dict[str, float] = {}  # until when
        self._turns = itertools.count()
        self._lookup: asyncio.Task[OSError | None] | None = None

    def in_order(self) -> list[str]:
        """All of them, beginning with the one whose turn it is."""
        if len(self.known) < 2:
            return list(self.known)
        now = time.monotonic()
        healthy = [each for each in self.known if self._shunned.get(each, 0) < now]
        # A host's IPv4 and IPv6 addresses are one server, so only one family takes turns.
        first = sorted(each for each in healthy if self.known[each] == self.known[healthy[0]])
        turn = next(self._turns) % max(1, len(first))
        return list(dict.fromkeys([*first[turn:], *first[:turn], *healthy, *self.known]))

    def shun(self, address: str) -> None:
        """It is tried last for a while."""
        self._shunned[address] = time.monotonic() + _SHUN_SECONDS

    def refresh(self) -> None:
        if self._is_name and (self._lookup is None or self._lookup.done()):
            self._lookup = asyncio.create_task(self._look_up())

    async def refreshed(self, seconds: float) -> None:
        """Raises OSError only if no address is known: old ones outlast a resolver's outage."""
        self.refresh()
        if self._lookup:
            await asyncio.wait([self._lookup], timeout=seconds)
        if not self.known:
            error = self._lookup.result() if self._lookup and self._lookup.done() else None
            raise OSError(f"cannot resolve {self._host}: {error or 'timed out'}")

    async def _look_up(self) -> OSError | None:
        try:
            loop = asyncio.get_running_loop()
            found = await loop.getaddrinfo(self._host, None, type=socket.SOCK_STREAM)
        except OSError as error:
            return error
        self.known = {str(address[0]): family for family, *_, address in found}
        self._shunned = {each: due for each, due in self._shunned.items() if each in self.known}
        return None
