from shadowlane.config import Store
from shadowlane.console.web import Panel
from shadowlane.explain.store import Explanations
from shadowlane.verdict.live import Assessment


async def panels(store: Store, name: str, assessment: Assessment | None) -> list[Panel]:
    if name not in ("overview", "finding") or assessment is None or assessment.pair_id is None:
        return []
    kept, pair_id = Explanations(store.link), assessment.pair_id
    if name == "finding":
        return [Panel(name, "explain_card.html", {"explanations": await kept.of_pair(pair_id)})]
    return [Panel(name, "changes_card.html", {"changed": await kept.what_changed(pair_id)})]
