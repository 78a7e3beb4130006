"""What every part of Shadowlane shares. Importing it stays cheap, since agents do."""

from shadow_core.errors import ConfigError, RecordError, ShadowlaneError

__all__ = ["ConfigError", "RecordError", "ShadowlaneError"]
