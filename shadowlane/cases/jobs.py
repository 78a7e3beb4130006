from shadowlane.cases._smoke import MAX_SECONDS, run_smoke
from shadowlane.config import Store
from shadowlane.jobs.define import job


@job("smoke", "slow", MAX_SECONDS + 30, lambda config: config.smoke.every if config.smoke else None)
async def smoke(store: Store) -> None:
    await run_smoke(store)
