from shadowlane.alerts.records import Alert
from shadowlane.cases.store import CaseResults
from shadowlane.config import Store

NAME = "smoke"


async def firing(store: Store) -> list[Alert]:
    if (smoke := store.config.smoke) is None:
        return []
    return [
        Alert(
            "smoke_failed",
            result.name,
            f"The smoke run of {result.name} fails",
            detail="; ".join(result.problems),
            link=f"/examples/{result.example}" if result.example else "/cases",
            facts={"version": result.version} if result.version else {},
        )
        for result in await CaseResults(store.link).smoke()
        if result.failures >= smoke.alert_after
    ]
