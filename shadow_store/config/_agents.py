from typing import Any

from pydantic import Field, JsonValue, field_validator

from shadow_core.config.values import HeaderValues, Section, Url

# The keys that only `kind: model` knows, with the sides that may have each.
_MODEL_KEYS = {
    "version": ("primary", "candidate"),
    "model": ("primary", "candidate"),
    "system_prompt": ("candidate",),
    "parameters": ("candidate",),
    "hosted_tools": ("candidate",),
}


class AgentConfig(Section):
    url: Url
    ca_file: str | None = None
    headers: HeaderValues = Field(default_factory=dict)  # set on requests replayed to this agent
    version: str | None = Field(default=None, min_length=1, max_length=100)
    model: str | None = Field(default=None, pattern=r"^\S+$")
    system_prompt: str | None = None
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    hosted_tools: list[str] = Field(default_factory=list)

    @field_validator("version", "model", mode="before")
    @classmethod
    def _not_a_decimal(cls, name: Any) -> Any:
        if isinstance(name, float):
            raise ValueError("put it in quotes, or YAML reads 2.10 as the number 2.1")
        return name

    @field_validator("hosted_tools", mode="before")
    @classmethod
    def _one_or_many(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names or []

    def check_keys(self, kind: str, side: str) -> None:
        """Refuse a key that would be ignored on this side. Raises ValueError."""
        for key, sides in _MODEL_KEYS.items():
            if getattr(self, key) in (None, [], {}):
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
