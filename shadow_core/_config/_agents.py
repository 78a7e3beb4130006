from pydantic import Field

from shadow_core._config._base import Section, Url


class AgentConfig(Section):
    url: Url
    ca_file: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)  # set on requests replayed to this agent
