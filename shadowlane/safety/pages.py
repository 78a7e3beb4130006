from shadowlane.config import Store
from shadowlane.console.web import Panel
from shadowlane.safety.holds import reasons
from shadowlane.verdict.live import Assessment


async def panels(store: Store, name: str, assessment: Assessment | None) -> list[Panel]:
    if name != "overview" or assessment is None or not assessment.current:
        return []
    found = await reasons(store, assessment.state, assessment.evidence.pair)
    # A verdict that waits lists them itself. One that has failed gives only its own reason.
    notices = [each for each in found if each not in assessment.verdict.waiting_for]
    return [Panel("notices", "safety_notice.html", {"notices": notices})]
