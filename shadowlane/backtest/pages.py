"""The pages on backtests and the archive."""

from fastapi import Request
from fastapi.responses import Response

from shadow_store.archive_queue import ArchiveQueue
from shadowlane.backtest.reports import view_of
from shadowlane.backtest.routes import sent_backtest
from shadowlane.backtest.store import SentBacktests
from shadowlane.console.links import FileLinks
from shadowlane.console.web import NavigationLink, page, page_router
from shadowlane.hub.context import HubStore
from shadowlane.review.labels.sent import Sent, pair_id_of

router = page_router()
NAVIGATION = [NavigationLink("/backtests", "Backtests")]


@router.get("/backtests")
async def backtests(request: Request, store: HubStore) -> Response:
    archive = await ArchiveQueue(store.link).status() if store.config.archive else None
    sent = await SentBacktests(store.link).latest()
    return await page(request, "backtests", sent=sent, archive=archive)


@router.get("/backtests/{id}")
async def backtest(request: Request, store: HubStore, id: str) -> Response:
    view = view_of(await sent_backtest(store, id))
    has_pairs = await Sent(store.link).verdict(pair_id_of(id, 0)) is not None
    links = FileLinks(set(), set())
    return await page(request, "backtest", view=view, links=links, has_pairs=has_pairs)
