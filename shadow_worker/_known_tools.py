"""What the primary's runs show of tools that no code covers, such as one that the client runs."""

from collections.abc import Mapping

from shadow_core.asks import open_asks
from shadow_core.replay import Handshake, KnownTools, ToolPolicy
from shadow_core.run import MAX_OFFERED, Run

_MOST_VERSIONS = 20


class PrimaryTools:
    def __init__(self) -> None:
        self._version: str | None = None
        self._offered: set[str] = set()
        self._may_ask: set[str] = set()
        # Both sets, by version. A backtest's captures, or those of a rolling deploy, alternate.
        self._of: dict[str, tuple[set[str], set[str]]] = {}

    def learn(self, run: Run, tools: Mapping[str, ToolPolicy]) -> None:
        if run.version != self._version:
            self._version = run.version
            self._of[run.version] = self._of.pop(run.version, (set(), set()))
            self._offered, self._may_ask = self._of[run.version]
            if len(self._of) > _MOST_VERSIONS:
                del self._of[next(iter(self._of))]
        if len(self._offered) < MAX_OFFERED:
            self._offered.update(run.offered)
        bare = {each.tool for turn in run.turns for each in turn.asked if each.cover is None}
        if not bare or len(self._may_ask) >= MAX_OFFERED:
            return
        fates = [(ask.asked.tool, ask.fate) for ask in open_asks(run, tools)]
        self._may_ask |= bare & {name for name, fate in fates if fate == "waits"}
        # An alias may name a job, which no process lists until it is handed off.
        called = {call.tool for call in run.calls}
        self._may_ask |= {name for name in bare & tools.keys() if called & {*tools[name].aliases}}
        self._may_ask -= {name for name, fate in fates if fate == "unseen"}

    def known(self, primary: Handshake | None) -> KnownTools:
        """A tool that the primary covers must be covered in a shadow process too."""
        if self._version is None:
            return KnownTools()
        covered = primary.tools.keys() if primary else set()
        return KnownTools(sorted(self._offered - covered), sorted(self._may_ask - covered))
