"""The list of features, and the interfaces through which they plug into each process.

A feature is a folder whose `FEATURE` overrides the methods of `Feature` that it has a part for.
Each method imports its own modules, so that a process loads only the parts that it asks for:

    class Drills(Feature):
        def commands(self) -> Commands:
            from shadowlane.drills import commands

            return commands

        def eraser(self) -> None:
            return None

    FEATURE = Drills()
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from fastapi import APIRouter
    from typer import Typer

    from diffing import Opinions
    from gateway import Proxy, Router
    from shadow_core.replay import Handshake
    from shadow_core.run import Run
    from shadow_store.config import AgentConfig
    from shadow_store.erasing import Erasure
    from shadow_store.status import Pair, State
    from shadow_worker.participants import Participant
    from shadowlane.alerts.records import Alert
    from shadowlane.config import Config, Store
    from shadowlane.console.web import NavigationLink, Panel
    from shadowlane.hub.families import Families
    from shadowlane.jobs.define import Job
    from shadowlane.verdict.live import Assessment
    from shadowlane.verdict.settled import Settled
    from shadowlane.verdict.standing import RolledOut

FEATURES = (
    "launcher",
    "safety",
    "alerts",
    "verdict",
    "review",
    "compare",
    "backtest",
    "explain",
    "cases",
    "canary",
    "drills",
    "judge",
    "pacing",
    "examples",  # last, so that its eraser knows the cases and captures that the others found
)


class Commands(Protocol):
    def register(self, app: Typer) -> None: ...


class Worker(Protocol):
    def participant(self, store: Store) -> Participant: ...


class Gateway(Protocol):
    def router(self, store: Store, proxy: Proxy) -> Router | None: ...


class Holds(Protocol):
    async def reasons(self, store: Store, state: State, pair: Pair) -> list[str]:
        """Each reason holds back a pass."""


class Heard(Protocol):
    async def opinions(self, store: Store, pair_id: str) -> Opinions:
        """What people and the judge have said of this pair of versions."""


class Rollouts(Protocol):
    async def rolled_out(self, store: Store, pair: Pair) -> RolledOut | None:
        """None if no user was ever given this pair's candidate."""


class Condition(Protocol):
    NAME: str

    async def firing(self, store: Store) -> list[Alert]: ...


@dataclass
class Jobs:
    jobs: Sequence[Job] = ()
    alerts: Condition | None = None


@dataclass
class Hub:
    routers: Sequence[APIRouter] = ()  # of the API and of the console
    navigation: Sequence[NavigationLink] = ()
    panels: Callable[[Store, str, Assessment | None], Awaitable[list[Panel]]] | None = None
    # Is given the ids of a pair of versions and a comparison, for that comparison's page.
    comparison_panels: Callable[[Store, str, str], Awaitable[list[Panel]]] | None = None
    metrics: Callable[[Store, Families], Awaitable[None]] | None = None
    # Is given the runs that live agents send, and returns those to keep as tapes.
    observe_runs: Callable[[Store, list[Run]], Awaitable[list[Run]]] | None = None
    # Says where a build has passed against a primary, which lets its canary start, and what
    # that pass settled.
    passing: Callable[[Store, Handshake, str], Awaitable[tuple[str, Settled] | None]] | None = None


@dataclass
class Doctor:
    live_agents: Callable[[Config], Mapping[str, AgentConfig]] | None = None
    lines: Callable[[Config], AsyncIterator[tuple[str, str, str]]] | None = None  # see `Results`


@dataclass
class Eraser:
    """Takes one conversation out of what a feature keeps. All `files` run before any `stored`."""

    files: Callable[[Config, Erasure], None] | None = None
    stored: Callable[[Store, Erasure], Awaitable[None]] | None = None


class Feature(ABC):
    @abstractmethod
    def eraser(self) -> Eraser | None:
        """Every feature must answer. None says that it keeps nothing of any one conversation."""

    def commands(self) -> Commands | None:
        return None

    def doctor(self) -> Doctor | None:
        return None

    def hub(self) -> Hub | None:
        return None

    def jobs(self) -> Jobs | None:
        return None

    def worker(self) -> Worker | None:
        return None

    def gateway(self) -> Gateway | None:
        return None

    def holds(self) -> Holds | None:
        return None

    def heard(self) -> Heard | None:
        return None

    def rollouts(self) -> Rollouts | None:
        return None


Part = TypeVar("Part")


def parts(part_of: Callable[[Feature], Part | None]) -> list[Part]:
    """That part of each feature that has it, such as `parts(lambda feature: feature.hub())`."""
    features: list[Feature] = [import_module(f"shadowlane.{name}").FEATURE for name in FEATURES]
    return [part for feature in features if (part := part_of(feature)) is not None]
