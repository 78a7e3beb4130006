from shadow_core._store import Store
from shadow_worker._job import job
from shadow_worker._smoke import MAX_SECONDS, run_smoke


@job("smoke", "slow", MAX_SECONDS + 30, lambda config: config.smoke.every if config.smoke else None)
async def smoke(store: Store) -> None:
    await run_smoke(store)
