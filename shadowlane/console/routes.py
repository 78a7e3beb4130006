"""The console's pages, with those that features add."""

from fastapi import APIRouter

from shadowlane.console import _actions, _comparisons, _effects, _evidence, _login, _operations
from shadowlane.features import parts

router = APIRouter()
for module in (_effects, _login, _evidence, _comparisons, _operations, _actions, *parts("pages")):
    if hasattr(module, "router"):
        router.include_router(module.router)
