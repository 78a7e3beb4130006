from urllib.parse import quote

from shadowlane.alerts.records import Alert
from shadowlane.config import Store
from shadowlane.judge.store import Judgements, Quality, still_kept

NAME = "judge"


async def firing(store: Store) -> list[Alert]:
    config = store.config.judge
    if config is None:
        return []
    judgements = Judgements(store.link, config)
    alerts = [await _low(store, each) for each in await judgements.quality() if each.is_low]
    if (await judgements.state()).budget_spent:
        detail = (
            f"Too little is left of judge.tokens_per_day ({config.tokens_per_day:,}). "
            "Samples are dropped until midnight UTC."
        )
        alerts.append(Alert("budget_spent", "judge", "The judge's budget is spent", detail=detail))
    return alerts


async def _low(store: Store, quality: Quality) -> Alert:
    kept = await still_kept(store, quality.worst)
    return Alert(
        "low_quality",
        f"{quality.side}:{quality.version}:{quality.criterion}",
        f"The {quality.side}, {quality.version}, scores low on {quality.criterion}",
        detail=f"The judge's last {quality.scored} scores average {quality.mean:.1f} of 5.",
        link=f"/examples/{quote(kept[0])}" if kept else "/",
        facts={"side": quality.side, "version": quality.version, "criterion": quality.criterion},
    )
