"""Finds the pair that a comparison belongs to, and keeps what it showed of the code and prompts."""

import asyncio

import structlog

from diffing import TrafficStatus
from shadow_core.traffic import Mirrored
from shadow_store import Store
from shadow_store.status import Pair, State, pair_of
from shadow_store.types import Fields, Table
from shadow_worker._trials import Weighed
from shadow_worker.code_facts import CodeChanges, Facts
from shadow_worker.prompt_watch import PromptWatch, Sighting, sighting_of

log = structlog.get_logger()

_WATCH = "watch"
_RESTARTED = "a new process asks another model, or has another prompt"
_MAX_FACTS = 20_000


def _watches(store: Store, pair: Pair) -> Table[PromptWatch]:
    return Table(store.link, PromptWatch, "pair", pair.id, "prompts")


class PairKeeper:
    def __init__(self, store: Store) -> None:
        self._store = store
        # As last stored for this pair, so that a comparison with no news costs no round trip.
        self._pair_id = ""
        self._watch = PromptWatch()
        self._facts: set[str] = set()
        self._telling = asyncio.Lock()  # or all in flight would bring Redis the same news

    def forget(self) -> None:
        """Redis may have been flushed, or another worker may have learnt more."""
        self._pair_id = ""

    async def pair_for(self, mirrored: Mirrored, weighed: Weighed, epoch: int) -> Pair:
        """Call it before the comparison is counted, so that no verdict has it without its facts."""

        def pair_in(epoch: int) -> Pair:
            return pair_of(self._store.config, weighed.reference.version, weighed.candidate, epoch)

        seen = sighting_of(mirrored, weighed.reference, weighed.candidate)
        async with self._telling:
            while seen and (found := await self._see(pair_in(epoch), seen)) != "same":
                if found == "earlier":
                    return pair_in(epoch - 1)
                await self._restart(pair_in(epoch), pair_in(epoch + 1))
                epoch += 1
            await self._keep(pair := pair_in(epoch), weighed.code)
        return pair

    def _turn_to(self, pair: Pair) -> None:
        if pair.id != self._pair_id:
            self._pair_id, self._watch, self._facts = pair.id, PromptWatch(), set()

    async def _see(self, pair: Pair, seen: Sighting) -> str:
        self._turn_to(pair)
        if not self._watch.has_news(seen):
            return "same"
        found, watch = await _watches(self._store, pair).change(
            _WATCH, lambda watch: (watch.see(seen), watch)
        )
        if pair.id == self._pair_id:
            self._watch = watch
        return found

    async def _restart(self, pair: Pair, following: Pair) -> None:
        """Every worker that finds the pair ended does this, and only the first changes anything."""
        ended = await _watches(self._store, pair).get(_WATCH) or PromptWatch()

        def hand_over(watch: PromptWatch) -> None:
            watch.earlier = watch.earlier if watch.processes else ended.retired()

        await _watches(self._store, following).change(_WATCH, hand_over)
        if await self._store.status.end_epoch(pair.epoch, _RESTARTED):
            log.warning("evidence_restarted", reason=_RESTARTED, version=pair.candidate)

    async def _keep(self, pair: Pair, facts: Facts) -> None:
        self._turn_to(pair)
        if new := {name: facts[name] for name in facts.keys() - self._facts}:
            if len(self._facts) > _MAX_FACTS:  # tools whose names never repeat
                new = {name: new[name] for name in new if not name.startswith("hidden")}
            await Fields(self._store.link, "pair", pair.id, "code").put_all(new)
            if pair.id == self._pair_id:
                self._facts.update(new)


async def add_untested(store: Store, pair: Pair, status: TrafficStatus) -> None:
    CodeChanges(await store.link.hash("pair", pair.id, "code")).add_to(status)


async def new_process_wait(store: Store, state: State, pair: Pair) -> str | None:
    """Why the evidence may not be that of the process that runs now."""
    watch, agent = await _watches(store, pair).get(_WATCH), state.agents.get("candidate")
    return (
        watch.why_wait(agent.handshake.process if agent and agent.handshake else None)
        if watch
        else None
    )
