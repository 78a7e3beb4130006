"""A browser's session: its signed cookie, its end, and the limit on trying to begin one."""

import contextlib
import hashlib
import hmac
import secrets
import time
from collections import Counter

from shadow_core.tokens import matches
from shadow_store import StoreError
from shadow_store.types import TimedSet
from shadowlane.config import Store

SESSION_COOKIE = "shadowlane_session"
SESSION_SECONDS = 12 * 3600


def new_session(secret: str) -> str:
    """A cookie value that expires, and from which the token cannot be read."""
    return _signed(secret, f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(8)}")


def _signed(secret: str, claim: str) -> str:
    signature = hmac.new(
        secret.encode(), f"session:{claim}".encode(errors="replace"), hashlib.sha256
    )
    return f"{claim}.{signature.hexdigest()}"


class Sessions:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._ended_anywhere = TimedSet(store.link, "ended-sessions")
        self._ended: dict[str, float] = {}  # so that this hub refuses them without Redis too
        self._refusals: Counter[str] = Counter()  # by client, in this minute
        self._minute_ends = 0.0

    async def is_open(self, cookie: str, secret: str) -> bool:
        claim, expires = cookie.rpartition(".")[0], cookie.partition(".")[0]
        if not matches(cookie, _signed(secret, claim)) or int(expires) <= time.time():
            return False
        # Without Redis the console has nothing to show but that Redis is away.
        with contextlib.suppress(StoreError):
            if await self._ended_anywhere.has(claim):
                return False
        return claim not in self._ended

    async def end(self, cookie: str) -> None:
        claim, now = cookie.rpartition(".")[0], time.time()
        ending = {claim: now + SESSION_SECONDS}
        self._ended = {each: until for each, until in self._ended.items() if until > now} | ending
        await self._ended_anywhere.add(claim, ending[claim])
        await self._ended_anywhere.drop_until(now)

    async def seconds_to_wait(self, client: str) -> int:
        """0 unless this client has used up `hub.sign_in_attempts` in this minute."""
        now = time.monotonic()
        if now >= self._minute_ends:
            self._refusals, self._minute_ends = Counter(), now + 60
        if self._refusals[client] < self._store.config.hub.sign_in_attempts:
            return 0
        with contextlib.suppress(StoreError):
            await self._store.status.add_total("limit|sign_in_attempts")
        return int(self._minute_ends - now) + 1

    def count_refusal(self, client: str) -> None:
        self._refusals[client] += 1
