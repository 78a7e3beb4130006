"""The settings that an agent made for its PostgreSQL session, which each rollback takes back."""

import re

from dryrun.safety.guards._sql import Statement, literal

_LOCAL = re.compile(r",\s*(true|'t(rue)?')\s*(::\w+\s*)?\)", re.IGNORECASE)
_LASTING = re.compile(r",\s*(false|'f(alse)?')\s*(::\w+\s*)?\)", re.IGNORECASE)
_SET = re.compile(r"\A\s*set\s+(session\s+(?!\s|authorization|characteristics))?", re.IGNORECASE)
_NAME = re.compile(
    r"set\s+(session\s+)?(role|authorization)\b"
    r"|[^']*'[^']*'(?=\s*(::\w+\s*)?,)|.*?(?=\s+to\b|\s*=|\s*'|\Z)",
    re.IGNORECASE | re.DOTALL,
)
_IDENTITY = re.compile(r"\brole\b|authorization\b", re.IGNORECASE)
_RESET_ALL = "RESET ALL"


class Settings:
    """Statements that make them again, in order, by the setting that each names."""

    def __init__(self) -> None:
        self._committed: dict[str, str] = {}
        self._current = self._committed  # replaced and never changed, so that it can be shared
        self._savepoints: dict[str, dict[str, str]] = {}

    def statements(self) -> list[str]:
        return list(self._current.values())

    def has_changed(self) -> bool:
        """In this transaction."""
        return self._current is not self._committed

    def commit(self) -> None:
        self._committed = self._current

    def roll_back(self) -> None:
        self._current = self._committed
        self._savepoints.clear()

    def follow_savepoints(self, statement: Statement) -> None:
        verb, *rest = statement.outline.split()
        if verb == "savepoint" and rest:
            self._savepoints[rest[-1]] = self._current
        elif verb == "rollback" and rest:
            self._current = self._savepoints.get(rest[-1], self._current)

    def note_statement(self, text: str) -> None:
        if "set_config" not in text.lower():
            # A test's own line may commit the transaction, which must leave no setting behind.
            self._put(text, _SET.sub("SET LOCAL ", text))
        elif len(_LOCAL.findall(text)) < text.lower().count("set_config"):
            self._put(text, _LASTING.sub(", true)", text))

    def note_call(self, text: str, local_settings: set[str]) -> None:
        """A function is to be called again, without what it sets for one transaction only."""
        earlier = self._current
        self._put(text, _LASTING.sub(", true)", text) if "set_config" in text.lower() else text)
        for name in sorted(local_settings):
            self.note_value(name, None)
            for key, again in earlier.items():
                if name in key:
                    self._move_last(key, again)

    def note_value(self, name: str, value: str | None) -> None:
        """None is the setting's default."""
        given = "NULL" if value is None else literal(value)
        text = f"SELECT set_config({literal(name)}, {given}, true)"
        self._put(text, text)

    def reset(self, *, keeps_role: bool) -> None:
        """RESET ALL keeps the role and the session's user, and DISCARD ALL does not."""
        kept = {k: v for k, v in self._current.items() if keeps_role and _IDENTITY.search(v)}
        self._current = kept
        if any(not text.startswith("SET LOCAL ROLE ") for text in kept.values()):
            self._put(_RESET_ALL, _RESET_ALL)  # for whatever else those statements set

    def _put(self, given: str, again: str) -> None:
        named = _NAME.match(given)
        self._move_last(named[0].lower() if named else given, again)

    def _move_last(self, name: str, again: str) -> None:
        self._current = {k: v for k, v in self._current.items() if k != name} | {name: again}
