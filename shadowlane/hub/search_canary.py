"""Searches the conversations that a canary served, which are kept but never compared."""

import asyncio

from shadow_core.traffic import conversation_digest
from shadowlane.config import Link
from shadowlane.examples.records import Example, ExampleHead
from shadowlane.examples.store import Examples
from shadowlane.hub.search import Search
from shadowlane.hub.search_text import folded, terms_of, texts_of

_MOST = 20
_LEAST_OF_A_DIGEST = 8


async def served_by_canary(link: Link, search: Search) -> list[ExampleHead]:
    """The latest that match. They have no findings, and belong to no pair of versions."""
    if not (search.q or search.conversation) or search.finding or search.differing:
        return []
    examples, found = Examples(link), list[ExampleHead]()
    keys = (search.conversation, conversation_digest(search.conversation))
    for head in await examples.listed("canary"):
        if search.conversation and head.conversation not in keys:
            continue
        if (example := await examples.get(head.id)) is None:
            continue
        if await asyncio.to_thread(_matches, example, search):
            found.append(head)
        if len(found) == _MOST:
            break
    return found


def _matches(example: Example, search: Search) -> bool:
    digest = example.conversation or ""

    def names_it(term: str) -> bool:
        is_digest = len(term) >= _LEAST_OF_A_DIGEST and term in digest
        return is_digest or digest == conversation_digest(search.q)

    terms = [term for term in terms_of(search.q) if not names_it(term)] if search.q else []
    for each in example.exchanges:
        if not (search.since or 0) <= each.at < (search.until or float("inf")):
            continue
        tools, _, text = texts_of(
            {
                "id": example.id,
                "request": each.request.to_dict() if each.request else {"target": ""},
                "comparison": {"candidate": each.run and each.run.to_dict()},
            }
        )
        has_tool = not search.tool or f"\n{folded(search.tool)}\n" in tools
        if has_tool and all(term in text for term in terms):
            return True
    return False
