"""The keys of a model that Shadowlane itself asks, such as the judge or the simulated user."""

from pydantic import Field, JsonValue

from shadow_core.config.values import HeaderValues, Section, Url


class ChatModelConfig(Section):
    url: Url
    model: str = Field(min_length=1)
    headers: HeaderValues = Field(default_factory=dict)
    ca_file: str | None = None
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
