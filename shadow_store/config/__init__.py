"""The sections of `shadowlane.yaml` that every role needs."""

from shadow_core.config.mirror import MirrorConfig as MirrorConfig
from shadow_store.config._agents import AgentConfig as AgentConfig, WallConfig as WallConfig
from shadow_store.config._archive import ArchiveConfig as ArchiveConfig
from shadow_store.config._gateway import GatewayConfig as GatewayConfig
from shadow_store.config._roles import (
    HubConfig as HubConfig,
    RedactConfig as RedactConfig,
    RetentionConfig as RetentionConfig,
)
from shadow_store.config._service import ServiceConfig as ServiceConfig
