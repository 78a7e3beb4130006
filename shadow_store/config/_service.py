import contextlib
import functools
import hashlib
import os
import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from shadow_core.config.mirror import MirrorConfig
from shadow_core.config.policy import Policy
from shadow_core.config.replays import ModelEndpoints, WorkerConfig
from shadow_core.redact import Redactor
from shadow_store.config._agents import AgentConfig, WallConfig
from shadow_store.config._archive import ArchiveConfig
from shadow_store.config._gateway import GatewayConfig
from shadow_store.config._roles import HubConfig, RedactConfig, RetentionConfig

_REDIS_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")


class ServiceConfig(Policy):
    """The keys that every role needs. `shadowlane.config` adds a section for each feature."""

    name: str
    kind: Literal["agent", "model"] = "agent"
    redis_url: str | None = None
    data_dir: str = ".shadowlane"
    primary: AgentConfig
    candidate: AgentConfig | None = None  # without one, traffic is only captured
    control: AgentConfig | None = None
    model_endpoints: ModelEndpoints = Field(default_factory=list)
    wall: WallConfig = WallConfig()
    gateway: GatewayConfig = GatewayConfig()
    mirror: MirrorConfig = MirrorConfig()
    hub: HubConfig = HubConfig()
    worker: WorkerConfig = WorkerConfig()
    retention: RetentionConfig = RetentionConfig()
    redact: RedactConfig = RedactConfig()
    archive: ArchiveConfig | None = None

    @property
    def sides(self) -> tuple[str, ...]:
        return tuple(side for side in ("primary", "candidate", "control") if getattr(self, side))

    @property
    def launched(self) -> dict[str, AgentConfig]:
        """By side, the agents that Shadowlane starts itself."""
        agents = {side: getattr(self, side) for side in self.sides}
        return {side: agent for side, agent in agents.items() if agent.command}

    def redactor(self) -> Redactor:
        return Redactor(self.redact.patterns, self.redact.fields, self.retention.max_text)

    @staticmethod
    def launcher_variable(side: str) -> str:
        return f"_SHADOWLANE_{side.upper()}_URL"

    def launcher_file(self, name: str) -> Path:
        return Path(self.data_dir, "launched", name)

    @functools.cached_property
    def rules_digest(self) -> str:
        """Of all that decides the counts."""
        rules = self.fingerprint()
        if not self.model_endpoints:
            return rules
        # Listing one leaves behind the requests that were skipped for want of it.
        text = " ".join([rules, *sorted(self.model_endpoints)])
        return hashlib.sha256(text.encode()).hexdigest()[: len(rules)]

    @field_validator("primary", "candidate", "control")
    @classmethod
    def _check_agent(cls, agent: AgentConfig | None, info: ValidationInfo) -> AgentConfig | None:
        if agent is not None and "kind" in info.data:  # absent if it has an error of its own
            agent.check_keys(info.data["kind"], info.field_name or "")
        return agent

    @model_validator(mode="after")
    def _ask_a_model_again(self) -> Self:
        """A model's control is the primary, unless `control: null` turns it off."""
        if self.kind == "model" and "control" not in self.model_fields_set:
            self.__dict__["control"] = self.primary.as_control()
        return self

    @model_validator(mode="after")
    def _find_launched_agents(self) -> Self:
        """`up` picks their ports, and notes them for every other command."""
        for side, agent in self.launched.items():
            with contextlib.suppress(OSError):
                url = os.environ.get(self.launcher_variable(side))
                agent.__dict__["url"] = url or self.launcher_file(f"{side}.url").read_text("utf-8")
        return self

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
            raise ValueError(
                "it becomes part of keys and labels, so use up to 63 ASCII letters, digits, dots, "
                "dashes and underscores, as in support-agent"
            )
        return name

    @field_validator("archive", mode="before")
    @classmethod
    def _archive_is_asked_for(cls, archive: object) -> object:
        # Either guess would be costly: a week that was not kept, or users' data that was.
        if archive is None:
            raise ValueError("write `archive: {keep: 7d}` to keep captures, or remove this key")
        return archive

    @field_validator("redis_url")
    @classmethod
    def _check_redis_url(cls, url: str | None) -> str | None:
        if url and url.partition("://")[0] not in _REDIS_SCHEMES:
            raise ValueError("this is not a Redis URL: write it like redis://127.0.0.1:6379/0")
        return url or None
