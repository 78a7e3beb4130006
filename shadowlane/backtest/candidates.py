"""The candidates and the control of a backtest: chosen, started, and made into lanes."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
from pydantic import ValidationError
from yarl import URL

from shadow_core.errors import ConfigError
from shadow_core.text import read_text
from shadow_core.traffic import without_credentials
from shadow_store.config import AgentConfig
from shadow_worker.agent_target import AgentTarget
from shadow_worker.door import Door
from shadow_worker.model_runs import model_targets
from shadow_worker.replaying import Lane
from shadowlane.config import Config


class Contender(NamedTuple):
    name: str
    agent: AgentConfig


@dataclass
class CandidateFlags:
    """Each entry of each list is one candidate."""

    candidates: Sequence[str] = ()  # a URL, or a name under backtest.candidates
    folders: Sequence[Path] = ()
    refs: Sequence[str] = ()
    models: Sequence[str] = ()
    prompts: Sequence[Path] = ()
    parameters: Sequence[str] = ()
    command: str | None = None
    _config: Config = field(init=False)

    def contenders(self, config: Config) -> list[Contender]:
        """Without flags, those of `backtest.candidates`, or else the config's `candidate`."""
        self._config = config
        found = [*self._launched(), *self._named()]
        found = list(self._models(found)) or found
        found = found or [Contender(*each) for each in config.backtest.candidates.items()]
        if not found and config.candidate:
            found = [Contender("candidate", config.candidate)]
        if not found:
            flags = "--model or --prompt" if config.kind == "model" else "--folder or --ref"
            raise ConfigError(f"name a candidate with --candidate URL, or with {flags}")
        return list({each.name: each for each in found}.values())

    def _named(self) -> Iterator[Contender]:
        known = self._config.backtest.candidates
        for given in map(str.strip, self.candidates):
            if given in known:
                yield Contender(given, known[given])
            elif "://" in given:
                like = self._config.candidate or self._config.control
                yield Contender(without_credentials(given), self._at("--candidate", given, like))
            else:
                names = f", or one of: {', '.join(known)}" if known else ""
                raise ConfigError(
                    f"--candidate {given!r}: give a URL such as http://127.0.0.1:9002{names}"
                )

    def _at(self, flag: str, url: str, like: AgentConfig | None) -> AgentConfig:
        agent, is_agent = checked(flag, url=url), self._config.kind == "agent"
        # A model's headers hold its API key, which must not go to another host.
        if like and (is_agent or URL(like.url).origin() == URL(url).origin()):
            return agent.model_copy(update={"headers": like.headers, "ca_file": like.ca_file})
        return agent

    def _launched(self) -> Iterator[Contender]:
        places = [("folder", str(each)) for each in self.folders]
        places += [("ref", each) for each in self.refs]
        if self.command and not places and not self.candidates:
            places = [("folder", ".")]
        for key, place in places:
            yield Contender(place, self._started(f"--{key}", key, place, self._config.candidate))

    def _started(self, flag: str, key: str, place: str, like: AgentConfig | None) -> AgentConfig:
        """It takes its command, folder, variables and headers from the config's agents."""
        config = self._config
        if config.kind == "model":
            raise ConfigError(f"{flag} starts an agent, and `kind` is model")
        sides = [each for each in (like, config.control, config.candidate) if each]
        like = next((each for each in sides if each.command), sides[0] if sides else None)
        keys = {"command", "folder", "env", "headers"}
        given = like.model_dump(include=keys, exclude_defaults=True) if like else {}
        given.get("env", {}).pop("SHADOWLANE_VERSION", None)
        given |= {key: place} | ({"command": self.command} if self.command else {})
        if "command" not in given:
            raise ConfigError(
                "say how to start the agent, as in --command 'uvicorn agent:app --port {port}'"
            )
        return checked(flag, **given)

    def with_control(self, config: Config, url: str | None, ref: str | None) -> Config:
        self._config, control = config, config.control
        if url is not None and ref is not None:
            raise ConfigError("give --control or --control-ref, and not both")
        if url is not None:
            control = self._at("--control", url.strip(), control or config.candidate)
        if ref is not None:
            control = self._started("--control-ref", "ref", ref, control)
        return config.model_copy(update={"control": control})

    def _models(self, places: list[Contender]) -> Iterator[Contender]:
        """Each change is tried at each URL that was given, or else where the config says."""
        changes: list[tuple[str, str, dict[str, Any]]] = [
            *(("--model", each, {"model": each}) for each in self.models),
            *(("--prompt", str(each), {"system_prompt": _prompt(each)}) for each in self.prompts),
            *(("--parameters", each, {"parameters": _object(each)}) for each in self.parameters),
        ]
        config = self._config
        if changes and config.kind != "model":
            raise ConfigError(f"{changes[0][0]} is for `kind: model`; an agent sets this itself")
        for where, like in places or [Contender("", config.candidate or config.primary)]:
            place = like.model_dump(include={"url", "ca_file", "headers", "hosted_tools"})
            if places or URL(like.url).origin() != URL(config.primary.url).origin():
                place["model"] = like.model  # another provider does not have the primary's model
            for flag, name, change in changes:
                label = f"{name} at {where}" if places[1:] else name
                yield Contender(label, checked(flag, **place | change))


def checked(flag: str, /, **keys: Any) -> AgentConfig:
    try:
        return AgentConfig.model_validate(keys)
    except ValidationError as error:
        raise ConfigError(
            f"{flag}: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
        ) from None


def _prompt(path: Path) -> str:
    if not (text := read_text(path).replace("\r\n", "\n").strip()):
        raise ConfigError(f"--prompt: {path} is empty")
    return text


def _object(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(parsed := json.loads(text), dict):
            return parsed
    raise ConfigError(f"""--parameters {text}: write a JSON object, as in '{{"temperature": 0}}'""")


def lane_for(
    side: str,
    agent: AgentConfig,
    config: Config,
    session: aiohttp.ClientSession,
    door: Door,
    name: str = "",
    drops_thinking: bool = False,
) -> Lane:
    """`name` tells several candidates apart."""
    label = f"{side} {name}" if name not in ("", side) else side
    if config.kind == "agent":
        return Lane(label, AgentTarget(side, agent, session), config, door)
    targets = model_targets(config.model_copy(update={side: agent}), session, drops_thinking)
    return Lane(label, getattr(targets, side), config, door)
