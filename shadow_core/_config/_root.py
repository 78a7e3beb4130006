from typing import Literal

from pydantic import Field, field_validator

from shadow_core._config._agents import AgentConfig
from shadow_core._config._alerts import AlertsConfig
from shadow_core._config._canary import CanaryConfig
from shadow_core._config._drills import DrillsConfig
from shadow_core._config._gateway import GatewayConfig, MirrorConfig
from shadow_core._config._judge import JudgeConfig
from shadow_core._config._policy import Policy
from shadow_core._config._service import HubConfig, RedactConfig, RetentionConfig, WorkerConfig
from shadow_core._config._smoke import SmokeConfig

_REDIS_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")


class Config(Policy):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")
    kind: Literal["agent", "model"] = "agent"
    redis_url: str | None = None
    data_dir: str = ".shadowlane"
    primary: AgentConfig
    candidate: AgentConfig
    control: AgentConfig | None = None
    canary: CanaryConfig | None = None
    gateway: GatewayConfig = GatewayConfig()
    mirror: MirrorConfig = MirrorConfig()
    hub: HubConfig = HubConfig()
    worker: WorkerConfig = WorkerConfig()
    retention: RetentionConfig = RetentionConfig()
    redact: RedactConfig = RedactConfig()
    alerts: AlertsConfig = AlertsConfig()
    drills: DrillsConfig = DrillsConfig()
    judge: JudgeConfig | None = None
    smoke: SmokeConfig | None = None

    @field_validator("redis_url")
    @classmethod
    def _check_redis_url(cls, url: str | None) -> str | None:
        if url and url.partition("://")[0] not in _REDIS_SCHEMES:
            raise ValueError("this is not a Redis URL: write it like redis://127.0.0.1:6379/0")
        return url or None
