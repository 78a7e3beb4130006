from pathlib import Path

from shadow_core._config._load import parse_yaml
from shadow_core._config._policy import Policy
from shadow_core._config._root import Config
from shadow_core._config._service import RedactConfig
from shadow_core._redact import Redactor
from shadow_core._text import read_text


class Settings(Policy):
    """What `compare` reads of a config. Reports get passed around, so they are redacted too."""

    redact: RedactConfig = RedactConfig()

    def redactor(self) -> Redactor:
        return Redactor(self.redact.patterns, self.redact.fields)


def load_settings(path: Path | None) -> Settings:
    if path is None:
        return Settings()
    others = frozenset(Config.model_fields) - frozenset(Settings.model_fields)
    return parse_yaml(read_text(path), str(path), Settings, skip=others)
