from pathlib import Path

from shadow_core.config.load import SERVICE_KEYS, load_part, parse_yaml
from shadow_core.config.policy import Policy
from shadow_core.config.values import Section
from shadow_core.redact import Redactor
from shadow_core.text import read_text
from shadow_store.config import RedactConfig
from shadowlane.judge.config import JudgeConfig


class CompareConfig(Policy):
    """What `compare` reads of a config. Reports get passed around, so they are redacted too."""

    redact: RedactConfig = RedactConfig()

    def redactor(self) -> Redactor:
        return Redactor(self.redact.patterns, self.redact.fields)


class _JudgePart(Section):
    judge: JudgeConfig | None = None


def load_judge(path: Path | None) -> JudgeConfig | None:
    if path is None:
        return None
    others = SERVICE_KEYS | {*CompareConfig.model_fields}
    return parse_yaml(read_text(path), str(path), _JudgePart, skip=others - {"judge"}).judge


def load_settings(path: Path | None) -> CompareConfig:
    if path is None:
        return CompareConfig()
    return load_part(path, CompareConfig)
