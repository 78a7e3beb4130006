"""A replay's part in testing changed code: which reads run for real, and what that showed."""

import re
import time
from dataclasses import replace

from diffing import changed_reads, changed_tools, code_of, reads_have_moved
from shadow_core.redact import REDACTED
from shadow_core.replay import DeclaredTool, Envelope, ToolPolicy
from shadow_core.run import Run, agreed_kind
from shadow_store.config import ServiceConfig
from shadow_worker._lane import Lane
from shadow_worker._trials import Weighed
from shadow_worker.code_facts import CodeChanges, Facts, facts_of
from shadow_worker.door import Door

_ASK_AGAIN_SECONDS = 10
_MAX_SOURCES = 2000


class CodeStep:
    def __init__(self, config: ServiceConfig, control: Lane | None, door: Door) -> None:
        self._config = config
        self._control = control
        self._door = door
        # Each agent's latest run, since another of its processes may give the handshake.
        self._latest: dict[Lane, tuple[str, dict[str, str]]] = {}
        self._sources: dict[str, str] = {}
        self._asked: dict[str, float] = {}  # when each missing source was last asked for

    def changed_reads(self, lane: Lane, primary: Run | None, envelope: Envelope) -> frozenset[str]:
        """`primary` is None where the control takes its place."""
        old = self._code_of(self._control) | ((primary and primary.code) or {})
        new, config = self._code_of(lane), self._config
        if old == new or lane.watch.last is None:
            return frozenset()
        changed = changed_tools(code_of(old, config), code_of(new, config))
        reads = set()
        for called in new:
            if (name := config.tool_name(called)) in changed:
                declared = lane.watch.last.tools.get(called, DeclaredTool())
                if (
                    agreed_kind(declared.kind, envelope.tools.get(name, ToolPolicy()).kind)
                    == "read"
                ):
                    reads.add(name)
        return frozenset(reads)

    def _code_of(self, lane: Lane | None) -> dict[str, str]:
        if lane is None or (about := lane.watch.last) is None:
            return {}
        build, in_run = self._latest.get(lane, ("", {}))
        return (about.code or {}) | (in_run if build == about.build else {})

    def needs_the_tape(self, primary: Run, weighed: Weighed, reads: frozenset[str]) -> bool:
        """Whether the changed reads did no wrong, but saw a world that has moved on.

        An order that the primary has refunded is refunded by neither shadow, which shows nothing.
        """
        runs = weighed.reference, weighed.candidate, weighed.control
        seen = changed_reads(*runs, self._config)
        if seen.candidate or seen.control:
            return False
        return reads_have_moved(primary, weighed.candidate, {*reads}, self._config)

    async def facts(self, lane: Lane, weighed: Weighed) -> Facts:
        for each, run in ((lane, weighed.candidate), (self._control, weighed.control)):
            if each and run and run.code is not None:
                self._latest[each] = run.build, run.code
        if self._config.kind != "agent":
            return {}
        facts = facts_of(weighed.reference, weighed.candidate, weighed.control, self._config)
        wanted = CodeChanges(facts).lacking_source()
        await self._fetch(wanted - self._sources.keys())
        return facts | {f"source|{b}|": self._sources[b] for b in wanted if b in self._sources}

    async def _fetch(self, lacking: set[str]) -> None:
        now = time.monotonic()
        if all(now < self._asked.get(each, -1e9) + _ASK_AGAIN_SECONDS for each in lacking):
            return
        if len(self._asked) > _MAX_SOURCES:
            self._asked, self._sources = {}, {}
        self._asked |= dict.fromkeys(lacking, now)
        for body, text in (await self._door.sources(lacking)).items():
            for pattern in self._config.redact.patterns:
                text = re.sub(pattern, REDACTED, text)
            self._sources[body] = text


def run_for_real(envelope: Envelope, reads: frozenset[str]) -> Envelope:
    if not reads:
        return envelope
    real = {name: replace(envelope.tools.get(name, ToolPolicy()), tape=False) for name in reads}
    return replace(envelope, tools=envelope.tools | real)
