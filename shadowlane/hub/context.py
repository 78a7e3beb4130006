from typing import Annotated

from fastapi import Depends, Request

from shadowlane.config import Store


async def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


HubStore = Annotated[Store, Depends(_store)]
