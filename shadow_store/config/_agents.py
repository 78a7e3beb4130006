import re
from typing import Any, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from shadow_core.config.values import HeaderValues, Section, Url
from shadow_core.replay import Handshake
from shadow_core.run import Run

# The keys that only `kind: model` knows, with the sides that may have each.
_MODEL_KEYS = {
    "version": ("primary", "candidate"),
    "model": ("primary", "candidate"),
    "system_prompt": ("candidate",),
    "parameters": ("candidate",),
    "hosted_tools": ("candidate",),
}


class WallConfig(Section):
    # No replays without it. Unset: wherever the system can give one; true: everywhere.
    required: bool | None = None
    allow: list[str] = Field(default_factory=list)  # for the agents that `up` starts


class AgentConfig(Section):
    url: Url = ""  # with `command`, the config fills it in while `shadowlane up` runs
    command: str | list[str] | None = Field(default=None, min_length=1)
    folder: str | None = Field(default=None, min_length=1)
    ref: str | None = Field(default=None, pattern=r"^[^-\s]")
    env: dict[str, str] = Field(default_factory=dict)
    ca_file: str | None = None
    headers: HeaderValues = Field(default_factory=dict)  # set on requests replayed to this agent
    version: str | None = Field(default=None, min_length=1, max_length=100)
    model: str | None = Field(default=None, pattern=r"^\S+$")
    system_prompt: str | None = None
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    hosted_tools: list[str] = Field(default_factory=list)
    _named_by_git: bool = False  # these two outlast `running_at`
    _given_ref: str | None = None

    @field_validator("version", "model", "ref", mode="before")
    @classmethod
    def _not_a_decimal(cls, name: Any) -> Any:
        if isinstance(name, float):
            raise ValueError("put it in quotes, or YAML reads 2.10 as the number 2.1")
        return name

    @field_validator("command")
    @classmethod
    def _has_plain_spaces(cls, command: str | list[str] | None) -> str | list[str] | None:
        # Pasted from a web page, such a space would join two words into one.
        if isinstance(command, str) and re.search(r"[^\S \t\r\n]", command):
            raise ValueError("replace the no-break spaces with plain ones, or give a list of words")
        return command

    @field_validator("hosted_tools", mode="before")
    @classmethod
    def _one_or_many(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names or []

    @field_validator("env", mode="before")
    @classmethod
    def _as_variables(cls, variables: Any) -> Any:
        if not isinstance(variables, dict):
            return variables or {}
        return {k: str(v).lower() if isinstance(v, bool) else v for k, v in variables.items()}

    @model_validator(mode="after")
    def _one_way_to_reach_it(self) -> Self:
        if self.command is not None and "url" in self.model_fields_set:
            raise ValueError("give `url` for an agent that you start, or `command`, and not both")
        if self.command is None and (given := {"folder", "ref", "env"} & self.model_fields_set):
            raise ValueError(f"`{min(given)}` needs `command`, which says how to start the agent")
        if self.command is None and not self.url:
            raise ValueError("`url` is required, or for a candidate or a control, `command`")
        if self.command:
            self._named_by_git = not self.version and "SHADOWLANE_VERSION" not in self.env
            self._given_ref = self.ref
        return self

    def running_at(self, url: str) -> Self:
        """This agent, once its command has been started."""
        started: dict[str, Any] = {"url": url, "env": {}}
        started |= dict.fromkeys(("command", "folder", "ref"))
        copy = self.model_copy(update=started)
        copy.model_fields_set.difference_update(set(started) - {"url"})
        return copy

    def stands_for(self, primary: Run | Handshake, control: Run | Handshake) -> bool:
        """Whether this control is the primary's version.

        Git names a launched control, and the primary may go by another name for the same code.
        """
        if control.version == primary.version:
            return True
        if not self._named_by_git:
            return False
        is_same_commit = len(control.version) >= 7 and primary.version.startswith(control.version)
        is_same_build = control.build == primary.build and control.build not in ("", "unknown")
        return is_same_commit or is_same_build or primary.version == self._given_ref

    def check_keys(self, kind: str, side: str) -> None:
        """Refuse a key that would be ignored on this side. Raises ValueError."""
        if self.command and (kind == "model" or side not in ("candidate", "control")):
            raise ValueError("`command` starts an agent in shadow mode, so give a `url` here")
        for key, sides in _MODEL_KEYS.items():
            if getattr(self, key) in (None, [], {}) or (key == "version" and self.command):
                continue
            if kind != "model":
                raise ValueError(f"`{key}` is for `kind: model`; an agent sets this itself")
            if side not in sides:
                raise ValueError(
                    f"`{key}` belongs under `candidate`: the primary gets each request as it "
                    "is, and the control is the primary asked again"
                )

    def as_control(self) -> "AgentConfig":
        """A model's control: the primary, asked again."""
        return AgentConfig(url=self.url, ca_file=self.ca_file, headers=self.headers)
