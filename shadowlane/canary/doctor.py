from shadow_store.config import AgentConfig
from shadowlane.config import Config


def live_agents(config: Config) -> dict[str, AgentConfig]:
    if config.canary is None or config.kind != "agent":
        return {}
    return {"canary": AgentConfig(url=config.canary.url, ca_file=config.canary.ca_file)}
