from shadow_core._store import Store
from shadow_worker._canary_step import step
from shadow_worker._job import job


@job("canary_step", "steps", every=lambda c: c.canary.step_every if c.canary else None)
async def canary_step(store: Store) -> None:
    if store.config.canary:
        await step(store, store.config.canary)
