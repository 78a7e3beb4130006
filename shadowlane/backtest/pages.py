"""The pages on backtests and the archive."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from fastapi import Request
from fastapi.responses import Response

from shadow_store.archive_queue import ArchiveQueue
from shadowlane.backtest._examples import group_of, id_of
from shadowlane.backtest.reports import view_of
from shadowlane.backtest.routes import sent_backtest
from shadowlane.backtest.store import SentBacktests
from shadowlane.console.links import url
from shadowlane.console.web import NavigationLink, page, page_router
from shadowlane.examples.store import Examples
from shadowlane.hub.context import HubStore
from shadowlane.review.labels.sent import Sent, pair_id_of

router = page_router()
NAVIGATION = [NavigationLink("/backtests", "Backtests")]


@dataclass(frozen=True)
class _SentLinks:
    """Where one candidate's views point. Gives None for what is not kept."""

    backtest: str
    number: int
    kept: Set[str]
    examples: Mapping[str, list[str]]

    def finding(self, key: str) -> str | None:
        if self.kept.isdisjoint(self.examples.get(key, ())):
            return None
        group = group_of(self.backtest, self.number)
        return url("/examples", source="backtest", group=group, tag=key)

    def comparison(self, id: str) -> str | None:
        example = id_of(self.backtest, self.number, id)
        return f"/examples/{example}" if example in self.kept else None


@router.get("/backtests")
async def backtests(request: Request, store: HubStore) -> Response:
    archive = await ArchiveQueue(store.link).status() if store.config.archive else None
    sent = await SentBacktests(store.link).latest()
    return await page(request, "backtests", sent=sent, archive=archive)


@router.get("/backtests/{id}")
async def backtest(request: Request, store: HubStore, id: str) -> Response:
    view = view_of(await sent_backtest(store, id))
    has_pairs = await Sent(store.link).verdict(pair_id_of(id, 0)) is not None
    candidates = view["result"].candidates
    ids = (id for each in candidates for ids in each.examples.values() for id in ids)
    kept = await Examples(store.link).kept(ids)
    links = [_SentLinks(id, n, kept, each.examples) for n, each in enumerate(candidates)]
    return await page(request, "backtest", view=view, links=links, has_pairs=has_pairs)
