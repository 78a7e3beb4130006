"""What could let a shadow run change something, and why requests are being skipped."""

import contextlib

from shadow_core.errors import ShadowlaneError
from shadow_core.replay import Handshake, WallStatus
from shadow_store.recent_skips import RecentSkips
from shadow_store.skips import against_coverage, explain_skip
from shadow_store.status import AgentStatus
from shadow_store.unlisted import UnlistedEndpoints
from shadow_worker.door import missing_wall, too_old
from shadowlane._doctor._results import Results
from shadowlane.config import Config, Store
from shadowlane.safety.holds import refused, refused_connections, uncovered
from shadowlane.verdict.live import current_pair

# No setting of the user's would have kept these requests.
_NOT_FIXABLE = {
    "client_left",
    "shutdown",
    "primary_broken",
    "primary_failed",
    "primary_timeout",
    "primary_crashed",
}


async def check_safety(config: Config, handshakes: dict[str, Handshake], out: Results) -> None:
    for side, handshake in handshakes.items() if config.kind == "agent" else ():
        if problem := too_old(side, handshake):
            out.problem(side, problem)
            continue
        for framework in handshake.without_adapter:
            out.note(
                side,
                f"it imports {framework}, which has no adapter, so its tools and its memory are "
                "covered only where they have @dryrun.write, @dryrun.read or @dryrun.state",
            )
        if handshake.mode == "shadow":
            _wall(config, side, handshake, out)
            note_unguarded(side, handshake, out)
            _stopped(side, handshake, out)
    for side in config.launched.keys() - handshakes.keys():
        with contextlib.suppress(OSError):
            if problem := config.launcher_file(f"{side}.problem").read_text("utf-8"):
                out.problem(side, f"`up` cannot keep it running: {problem}")
    with contextlib.suppress(ShadowlaneError):  # the check of Redis has said so
        async with Store(config) as store:
            await _stored(store, handshakes, out)


def note_unguarded(side: str, handshake: Handshake, out: Results) -> None:
    for connection in handshake.unguarded:
        out.note(
            side,
            f"no guard understands its connection to {connection}, so in a run it may send "
            "nothing: put the code that uses it under @dryrun.write, or allow the address",
        )


def _stopped(side: str, handshake: Handshake, out: Results) -> None:
    for each in handshake.stopped_in_reads:
        out.problem(side, f"{each.target} was stopped inside the read {each.read}: {each.advice()}")
    if refused_requests := handshake.counters.get("refused_requests"):
        out.note(
            side,
            f"it refused {refused_requests:,} requests that were no replays. Keep it out of your "
            "load balancer and off your queues. If they were health checks, point them at /health",
        )


def _wall(config: Config, side: str, handshake: Handshake, out: Results) -> None:
    wall = handshake.wall or WallStatus(up=False)
    if problem := missing_wall(side, handshake, config.wall.required):
        out.problem(side, problem)
    elif wall.up:
        out.ok(side, "behind the wall")
    else:
        out.note(side, f"only the guards inside Python stop writes: {wall.absence()}")
    for reason in refused_connections(side, handshake):
        out.problem(side, reason)
    if files := refused(handshake, "file"):
        out.note(side, f"the wall refused changes to {files}: allow those that it needs")
    if processes := refused(handshake, "signal"):
        out.note(side, f"the wall refused signals to {processes}")


async def _stored(store: Store, handshakes: dict[str, Handshake], out: Results) -> None:
    state, ledger = await store.status.read(), await store.backlog.ledger()
    pair = current_pair(store.config, state)
    for side in handshakes.keys() & store.config.sides:  # fresher than a worker's
        state.agents[side] = AgentStatus(0, handshakes[side])
    for tool, advice in (await uncovered(store, state)).items():
        out.problem(tool, advice)
    for advice in (await UnlistedEndpoints(store.link).advice(state)).values():
        out.problem("model_endpoints", advice)
    if state.paused:
        out.problem("requests", "shadowing is paused, so all are skipped: run `shadowlane resume`")
    going_on = await RecentSkips(store.link).going_on(ledger, pair.id if pair else "")
    for reason, count in against_coverage(going_on).items():
        if reason not in _NOT_FIXABLE and reason not in ("uncovered_tool", "unlisted_model"):
            out.problem("requests", f"{count:,} just skipped as {reason}: {explain_skip(reason)}")
