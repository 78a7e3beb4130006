from shadowlane.config import Store
from shadowlane.console.web import Panel
from shadowlane.judge.store import Judgements, still_kept
from shadowlane.verdict.live import Assessment


async def panels(store: Store, name: str, assessment: Assessment | None) -> list[Panel]:
    judge = store.config.judge
    if name != "overview" or judge is None or assessment is None or not assessment.current:
        return []
    qualities = await Judgements(store.link, judge).quality()
    kept = await still_kept(store, [*{id for each in qualities for id in each.worst}])
    return [Panel("overview", "judge_card.html", {"qualities": qualities, "kept": kept})]
