import json
import time
from typing import Annotated

import typer

from shadow_core.errors import ConfigError
from shadowlane.cli.options import DEFAULT_CONFIG, ConfigFile, HubUrl


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Try the receivers of alerts, and see what is firing.")
    group.command("test")(send_test)
    group.command("list")(list_alerts)
    app.add_typer(group, name="alerts", no_args_is_help=True, rich_help_panel="Run")


def send_test(
    config: ConfigFile = DEFAULT_CONFIG,
    receiver: Annotated[str | None, typer.Option(help="Only the receiver of this name.")] = None,
    resolve: Annotated[bool, typer.Option("--resolve", help="Resolve the test alert.")] = False,
) -> None:
    """Send a test alert to each receiver, from here. Status 1 if one of them does not take it."""
    import asyncio
    import uuid

    from shadowlane.alerts._message import Message
    from shadowlane.alerts._sending import DeliveryError, send
    from shadowlane.alerts.records import Alert, Delivery, Firing
    from shadowlane.config import load_config

    loaded, now = load_config(config), time.time()
    known = loaded.alerts.receivers
    if not known:
        raise ConfigError(f"{config} has no alerts.receivers: see docs/guides/alerts.md")
    chosen = [each for each in known if receiver in (None, each.name)]
    if not chosen:
        names = ", ".join(each.name for each in known)
        raise ConfigError(f"{config} has no receiver called {receiver!r}: use one of {names}")
    alert = Alert("test", "test", "A test alert", detail="`shadowlane alerts test` sent this.")
    delivery = Delivery(f"msg_{uuid.uuid4().hex}", now)
    (delivery.resolved if resolve else delivery.firing).append(
        Firing(alert.id(loaded.name), alert, now)
    )
    failed = False
    for each in chosen:
        try:
            asyncio.run(send(each, Message(loaded, delivery)))
        except DeliveryError as error:
            print(f"{each.name}: failed: {error}")
            failed = True
        else:
            stays_open = not resolve and each.type in ("pagerduty", "alertmanager")
            print(f"{each.name}: delivered" + ("; end it with --resolve" if stays_open else ""))
    raise typer.Exit(int(failed))


def list_alerts(
    hub: HubUrl = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the alerts that are firing, and the deliveries that failed."""
    from shadowlane.cli.hub_client import HubClient

    def when(seconds: float) -> str:
        return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))

    listed = HubClient(hub).get("/v1/alerts")
    if as_json:
        print(json.dumps(listed, indent=2))
        return
    if listed["watched_at"] is None:
        print("nothing has looked for alerts yet: start `shadowlane jobs`")
    else:
        print(f"{len(listed['firing'])} firing, as of {when(listed['watched_at'])}")
    for alert in listed["firing"]:
        print(f"  {alert['severity']}: {alert['title']}, since {when(alert['since'])}")
        print(f"    {alert['detail']}")
    if listed["failed"]:
        print("failed deliveries:")
    for each in listed["failed"]:
        state = "given up after" if each["gave_up"] else "to be retried after"
        print(f"  {when(each['at'])} to {each['receiver']}: {each['title']}")
        print(f"    {state} attempt {each['attempts']}: {each['error']}")
