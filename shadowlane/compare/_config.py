from pathlib import Path

from shadow_core.config.load import load_part
from shadow_core.config.policy import Policy
from shadow_core.redact import Redactor
from shadow_store.config import RedactConfig


class CompareConfig(Policy):
    """What `compare` reads of a config. Reports get passed around, so they are redacted too."""

    redact: RedactConfig = RedactConfig()

    def redactor(self) -> Redactor:
        return Redactor(self.redact.patterns, self.redact.fields)


def load_settings(path: Path | None) -> CompareConfig:
    if path is None:
        return CompareConfig()
    return load_part(path, CompareConfig)
