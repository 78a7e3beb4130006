"""Where a view points: to the hub's pages, or to places in one file."""

import hashlib
import re
from collections.abc import Set
from dataclasses import dataclass
from urllib.parse import quote, urlencode

# Browsers read `//host` and `/\host` as another site, and drop tabs and line breaks first.
_LOCAL_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")


def local_path(target: str) -> str | None:
    """`target`, if it cannot lead away from this hub."""
    return target if _LOCAL_PATH.fullmatch(target) else None


def url(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def anchor(kind: str, name: str) -> str:
    """An element's id for a name that may hold any character."""
    return f"{kind}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:12]}"


@dataclass(frozen=True)
class HubLinks:
    pair: str | None = None

    def finding(self, key: str) -> str:
        return url("/findings", pair=self.pair, key=key)

    def comparison(self, id: str) -> str:
        return f"/comparisons/{quote(id, safe='')}"

    def conversation(self, key: str, at: str) -> str:
        return url(f"/conversations/{quote(key, safe='')}", pair=self.pair, at=at)


@dataclass(frozen=True)
class FileLinks:
    """Gives None for what the file leaves out."""

    findings: Set[str]
    comparisons: Set[str]
    conversations: Set[str] = frozenset()

    def finding(self, key: str) -> str | None:
        return f"#{anchor('finding', key)}" if key in self.findings else None

    def comparison(self, id: str) -> str | None:
        return f"#{anchor('comparison', id)}" if id in self.comparisons else None

    def conversation(self, key: str, at: str) -> str | None:
        return f"#{anchor('conversation', key)}" if key in self.conversations else None
