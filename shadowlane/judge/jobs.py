from shadowlane.config import Store
from shadowlane.jobs.define import job
from shadowlane.judge._judging import judge_due
from shadowlane.judge._live_themes import name_themes

_SLICE_SECONDS = 10
_TIMEOUT_SECONDS = 330  # a slice, then one sample at the longest `judge.timeout`


@job("judge", "slow", timeout=_TIMEOUT_SECONDS, every=lambda config: 1 if config.judge else None)
async def judge(store: Store) -> None:
    await judge_due(store, _SLICE_SECONDS)


@job("themes", "slow", timeout=_TIMEOUT_SECONDS, every=lambda config: 10 if config.judge else None)
async def themes(store: Store) -> None:
    await name_themes(store)
