from typing import Annotated

from fastapi import Depends, Request

from shadowlane.config import Store
from shadowlane.hub.search import ComparisonIndex


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


async def _index(request: Request) -> ComparisonIndex:
    index: ComparisonIndex = request.app.state.index
    return index


HubIndex = Annotated[ComparisonIndex, Depends(_index)]
HubStore = Annotated[Store, Depends(_store)]
