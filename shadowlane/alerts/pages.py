from shadowlane.alerts.store import Alerts
from shadowlane.config import Store
from shadowlane.console.web import Panel
from shadowlane.verdict.live import Assessment


async def panels(store: Store, name: str, assessment: Assessment | None) -> list[Panel]:
    alerts = Alerts(store.link)
    if name == "overview":
        return [Panel("notices", "alerts_notice.html", {"failures": await alerts.failures()})]
    if name == "operations":
        shown = {"firing": await alerts.firing(), "failures": await alerts.failures()}
        return [Panel("operations", "alerts_cards.html", shown)]
    return []
