"""Erases one conversation from all that Shadowlane keeps: the store's part, and each feature's."""

import asyncio
import contextlib
import subprocess
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from shadow_core.errors import ShadowlaneError
from shadow_store import StoreError
from shadow_store.erasing import Erasure, StoreEraser
from shadowlane._embedded_valkey import EmbeddedValkey
from shadowlane.config import Config, Store
from shadowlane.features import parts

_PATIENCE_SECONDS = 120  # for Valkey to load its files, or to write them again


async def erase(config: Config, erasure: Erasure, with_redis: bool = True) -> None:
    """A place that fails is named in `erasure.failures`, and the others are still erased."""
    erasers = parts(lambda feature: feature.eraser())
    async with contextlib.AsyncExitStack() as stack:
        store = own = None
        with _noting(erasure):
            store = await stack.enter_async_context(_reached(config)) if with_redis else None
            if store:
                await (found := StoreEraser(store, erasure)).find()
                own = found
        for eraser in erasers:
            with _noting(erasure):
                if eraser.files:
                    eraser.files(config, erasure)
        if store and own:
            for eraser in erasers:
                with _noting(erasure):
                    if eraser.stored:
                        await eraser.stored(store, erasure)
            with _noting(erasure):
                await own.finish()
                if config.redis_url is None:
                    await _rewrite_files(store)


def out_of_reach(config: Config) -> list[str]:
    """Copies that Shadowlane does not keep, or cannot find."""
    places = [
        "frozen windows, HTML reports and `--labels` files",
        "cases in other folders (give --cases) and in git's history",
        "what the judge's and the shadows' providers were sent",
        "logs and backups",
    ]
    if config.redis_url:
        places.append("your Redis's files, until it next writes them whole (BGREWRITEAOF, BGSAVE)")
    return places


@contextlib.contextmanager
def _noting(erasure: Erasure) -> Iterator[None]:
    try:
        yield
    except (ShadowlaneError, OSError) as error:
        erasure.failures.append(str(error))


@contextlib.asynccontextmanager
async def _reached(config: Config) -> AsyncIterator[Store | None]:
    """The embedded Valkey is started for the while if it is not running. None if it has no data."""
    async with Store(config) as store:
        if config.redis_url or await _answers(store):
            yield store
        elif not any(Path(config.data_dir).glob("appendonlydir/*.manifest")):
            yield None
        else:
            valkey = EmbeddedValkey(config)
            with contextlib.ExitStack() as stack:
                stack.callback(valkey.release)
                server = stack.enter_context(subprocess.Popen(valkey.command()))
                stack.callback(server.terminate)
                give_up = time.monotonic() + _PATIENCE_SECONDS
                while not await _answers(store):
                    if server.poll() is not None or time.monotonic() > give_up:
                        raise StoreError(f"the embedded Valkey did not start: {valkey.advice()}")
                    await asyncio.sleep(0.05)
                yield store


async def _answers(store: Store) -> bool:
    try:
        await store.ping()
    except StoreError:
        return False
    return True


async def _rewrite_files(store: Store) -> None:
    """Valkey's file is a log of all that it was ever told, until it is written again."""
    give_up = time.monotonic() + _PATIENCE_SECONDS

    async def idle() -> dict[str, object]:
        while time.monotonic() < give_up:
            info = await store.server_info()
            if not (info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]):
                return info
            await asyncio.sleep(0.05)
        raise StoreError("the embedded Valkey is still rewriting its files")

    await idle()  # one that began earlier still holds the conversation
    await store.rewrite_files()
    if (await idle())["aof_last_bgrewrite_status"] != "ok":
        raise StoreError("the embedded Valkey could not rewrite its files: see valkey.log")
