"""The console's own pages."""

from fastapi import APIRouter

from shadowlane.console import _actions, _comparisons, _effects, _evidence, _login, _operations

router = APIRouter()
for module in (_effects, _login, _evidence, _comparisons, _operations, _actions):
    router.include_router(module.router)
