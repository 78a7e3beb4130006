"""From a config and a choice of traffic to a backtest's result."""

import contextlib
import math
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from shadow_core.config.load import parse_yaml, read_config
from shadow_core.config.values import parse_duration
from shadow_core.errors import ConfigError
from shadow_store.archive import Archive, Scan, open_archive, open_frozen
from shadow_store.archive.places import FolderPlace, is_frozen
from shadow_store.config import AgentConfig
from shadowlane.backtest._traces import at_chat_api, trace_window
from shadowlane.backtest._uses import Uses
from shadowlane.backtest.candidates import Contender
from shadowlane.backtest.kept import KeptReplays, backtests_folder
from shadowlane.backtest.window import Window
from shadowlane.config import Config
from shadowlane.examples.files import ExampleFiles
from shadowlane.launcher.agents import reachable

# A laptop or a CI job lacks the variables that these sections name.
_NOT_NEEDED = frozenset(("redis_url", "gateway", "hub", "alerts", "canary", "drills", "smoke"))


def offline_config(path: Path, with_judge: bool = False) -> Config:
    skipped = _NOT_NEEDED if with_judge else _NOT_NEEDED | {"judge"}
    return parse_yaml(read_config(path), str(path), Config, skip=skipped)


def parse_window(since: str | None, until: str | None) -> tuple[float, float]:
    first = 0.0 if since is None else _moment("--since", since)
    last = math.inf if until is None else _moment("--until", until)
    if first >= last:
        raise ConfigError("--since must come before --until, as in --since 7d --until 1d")
    return first, last


def _moment(flag: str, text: str) -> float:
    """A time ago, or a date. A bare number could be either, and is refused."""
    with contextlib.suppress(ValueError):
        if re.match(r"\s*\d{4}-", text):
            given = datetime.fromisoformat(text.strip())
            return given.replace(tzinfo=given.tzinfo or UTC).timestamp()
        if text.strip()[-1:].isalpha():
            return time.time() - float(parse_duration(text))
    raise ConfigError(
        f"{flag} {text!r}: write a time ago, as in 7d or 12h, or a date in UTC, "
        "as in 2026-03-01T12:00"
    )


@dataclass
class Traffic:
    """A window, with what goes with its source."""

    window: Window
    kept: KeptReplays
    uses: Uses
    from_traces: bool = False


def are_traces(files: Sequence[Path]) -> bool:
    for path in files:
        if not path.exists():
            raise ConfigError(f"--from: {path} does not exist")
    frozen = [path for path in files if is_frozen(path)]
    if frozen and files[1:]:
        raise ConfigError(f"--from: {frozen[0]} is a frozen window, which goes alone")
    return bool(files) and not frozen


@contextlib.contextmanager
def opened(
    config: Config,
    files: Sequence[Path] = (),
    since: float = 0,
    until: float = math.inf,
    seed: int = 0,
) -> Iterator[Traffic]:
    """The archive, or with `files` a frozen window or exported traces."""
    folder, archive = backtests_folder(config), None
    if traces := are_traces(files):
        if config.kind != "model":
            raise ConfigError(
                f"--from: {files[0]} is not a frozen window. Exported traces hold model calls and "
                "no requests to an agent, so they need `kind: model`"
            )
        if (since, until) != (0, math.inf):
            raise ConfigError("--since and --until do not apply to traces: export a narrower file")
        window, digest = trace_window(files, config, seed)
        uses = Uses(FolderPlace(folder / digest, config.data_dir))
    else:
        archive = open_frozen(files[0], config.data_dir) if files else open_archive(config)
        window = Window.of(archive, since, until, seed, config.mirror)
        uses = Uses(archive.place, FolderPlace(folder, config.data_dir))
    with contextlib.closing(window), contextlib.closing(_kept(config, archive)) as kept:
        uses.count(window.facts)
        yield Traffic(window, kept, uses, traces)


def _kept(config: Config, archive: Archive | None) -> KeptReplays:
    kept = KeptReplays(config, archive.keep if archive else math.inf)
    kept.erase(erased := archive.erased(Scan()) if archive else {})
    ExampleFiles(config).erase(erased)
    return kept


@contextlib.contextmanager
def running(
    config: Config, contenders: Sequence[Contender], traffic: Traffic
) -> Iterator[tuple[Config, list[Contender]]]:
    """The config and the candidates with a URL for each. Those with a command run meanwhile."""
    if config.kind == "model":
        yield _models(config, contenders, traffic.from_traces)
        return
    with contextlib.ExitStack() as stack:

        def started(side: str, agent: AgentConfig) -> AgentConfig:
            alone = stack.enter_context(reachable(config.model_copy(update={side: agent}), [side]))
            at_url: AgentConfig = getattr(alone, side)
            return at_url.model_copy(update={"env": agent.env})  # kept replays depend on it

        ready = [Contender(name, started("candidate", agent)) for name, agent in contenders]
        control = config.control and started("control", config.control)
        yield config.model_copy(update={"control": control}), ready


def _models(
    config: Config, contenders: Sequence[Contender], from_traces: bool
) -> tuple[Config, list[Contender]]:
    def today(agent: AgentConfig) -> AgentConfig:
        """A request of last week names last week's model, and `primary.model` names today's."""
        agent = agent.model_copy(update={"model": agent.model or config.primary.model})
        return at_chat_api(agent) if from_traces else agent

    sides = {"primary": today(config.primary), "control": config.control and today(config.control)}
    return config.model_copy(update=sides), [Contender(name, today(to)) for name, to in contenders]
