from fastapi import APIRouter

from shadowlane.verdict import api, flagger

router = APIRouter()
router.include_router(api.router)
router.include_router(flagger.router)
