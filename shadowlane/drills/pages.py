from shadowlane.config import Store
from shadowlane.console.web import Panel
from shadowlane.drills.store import Drills
from shadowlane.examples.store import Examples
from shadowlane.verdict.live import Assessment


async def panels(store: Store, name: str, assessment: Assessment | None) -> list[Panel]:
    if name not in ("cases", "overview") or assessment is None:
        return []
    report = await Drills(store.link).report(assessment.pair_id)
    if name == "overview":
        found = [each for each in report.findings if each.candidate]
        found.sort(key=lambda each: each.control - each.candidate)
        return [Panel("notices", "drills_notice.html", {"findings": found})] if found else []
    kept = await Examples(store.link).kept(each.example or "" for each in report.examples)
    shown = {"drills": report, "kept": kept, "pair": assessment.pair_id}
    return [Panel("cases", "drills_card.html", shown)]
