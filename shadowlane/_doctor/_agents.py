"""Each agent's mode and version, by the same handshake that a worker makes."""

import asyncio
from collections.abc import Awaitable

import aiohttp

from shadow_core.replay import Handshake
from shadow_core.secret_names import names_a_secret
from shadow_worker.agent_target import AgentTarget
from shadow_worker.targets import NotReady
from shadow_worker.worker import targets_of
from shadowlane._doctor._results import Results
from shadowlane._listen import hub_url
from shadowlane.config import Config, Store
from shadowlane.features import parts

_DECLARE_THE_USER = (
    "put @dryrun.user on the function that authenticates, or call dryrun.replay_logins()"
)


async def check_agents(
    config: Config, session: aiohttp.ClientSession, out: Results
) -> dict[str, Handshake]:
    async with Store(config) as store:
        targets = {side: each for side, each in vars(targets_of(store, session)).items() if each}
        for part in parts(lambda feature: feature.doctor()):
            live = part.live_agents(config) if part.live_agents else {}
            for side, agent in live.items():
                targets[side] = AgentTarget(side, agent, session, "live")
        replies = await asyncio.gather(*(_attempt(each.handshake()) for each in targets.values()))
    handshakes = {}
    for side, reply in zip(targets, replies, strict=True):
        if isinstance(reply, NotReady):
            out.problem(side, str(reply))
            continue
        handshakes[side] = reply
        covers = f", covering {', '.join(reply.frameworks)}" if reply.frameworks else ""
        build = f", build {reply.build}" if reply.build else ""
        out.ok(side, f"{reply.mode}, version {reply.version}{build}{covers}")
        if config.kind == "agent":
            _settings(config, side, reply, out)
    _versions(config, handshakes, out)
    return handshakes


async def _attempt(handshake: Awaitable[Handshake]) -> Handshake | NotReady:
    try:
        return await handshake
    except NotReady as error:
        return error


def _settings(config: Config, side: str, handshake: Handshake, out: Results) -> None:
    if not handshake.instrumented:
        out.note(side, "no tripwire, and no model call is recorded: call dryrun.instrument()")
    if handshake.mode == "live" and not handshake.hub:
        out.problem(side, f"it sends its runs nowhere: set SHADOWLANE_HUB={hub_url(config)}")
    elif handshake.counters.get("runs_dropped") and not handshake.counters.get("runs_sent"):
        out.problem(
            side,
            f"{handshake.hub} has taken none of its runs: check SHADOWLANE_TOKEN, and that "
            f"SHADOWLANE_HUB reaches the hub at {hub_url(config)}",
        )
    elif handshake.counters.get("runs_dropped_unauthorized"):
        out.note(side, "the hub has refused its token: give both the same SHADOWLANE_TOKEN")
    elif not handshake.counters.get("captures_sent") and any(
        name.startswith("mirror_failures_") for name in handshake.counters
    ):
        out.note(side, f"{handshake.hub} has taken none of its captures yet: see the agent's log")
    if handshake.counters.get("agent_turns_inside_a_save"):
        out.problem(
            side,
            "a store's save runs the agent, so no replay does. The agent's log names it: list the "
            "real saves and loads, as in dryrun.state.store(saves=[...], loads=[...])",
        )
    if side == "candidate" and not any(name.startswith("dryrun.user.") for name in handshake.tools):
        out.note(side, f"{_who_replays_run_as(config)}: {_DECLARE_THE_USER}")
    if counted := ", ".join(f"{name} {count:,}" for name, count in handshake.counters.items()):
        out.note(side, f"it has counted: {counted}")


def _who_replays_run_as(config: Config) -> str:
    if config.candidate and any(map(names_a_secret, config.candidate.headers)):
        return "candidate.headers makes every replay the same user, so per-user reads miss the tape"
    return "replays have no credentials, which matters if users log in"


def _versions(config: Config, handshakes: dict[str, Handshake], out: Results) -> None:
    versions = {side: handshake.version for side, handshake in handshakes.items()}
    primary = versions.get("primary")
    if config.control is None:
        out.note("control", "none, so noise cannot be told from a difference: add `control`")
    elif (
        primary
        and "control" in handshakes
        and not config.control.stands_for(handshakes["primary"], handshakes["control"])
    ):
        fix = f"run {primary} there"
        if config.control.command:
            fix += f", and if that is what it runs, set control.version to {primary}"
        out.problem("control", f"it must be the primary's version: {fix}")
    if primary and versions.get("candidate") == primary:
        out.note("candidate", "it has the primary's version: give it its own SHADOWLANE_VERSION")
