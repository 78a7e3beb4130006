"""The whole of `shadowlane.yaml`: what every role needs, and a section for each feature."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

import shadow_store
import shadow_store.link
from shadow_core.config.load import parse_yaml, read_config
from shadow_store.config import ServiceConfig
from shadowlane.alerts.config import AlertsConfig
from shadowlane.backtest.config import BacktestConfig
from shadowlane.canary.config import CanaryConfig
from shadowlane.cases.config import SmokeConfig
from shadowlane.drills.config import DrillsConfig
from shadowlane.judge.config import JudgeConfig


class Config(ServiceConfig):
    alerts: AlertsConfig = AlertsConfig()
    backtest: BacktestConfig = BacktestConfig()
    canary: CanaryConfig | None = None
    drills: DrillsConfig = DrillsConfig()
    judge: JudgeConfig | None = None
    smoke: SmokeConfig | None = None

    @model_validator(mode="after")
    def _canary_has_a_candidate(self) -> Self:
        if self.canary and not self.candidate:
            raise ValueError("a canary is a candidate that goes live: add `candidate`")
        return self


# The store and its link, as a feature sees them: their `config` has the feature's section.
Store = shadow_store.Store[Config]
Link = shadow_store.link.Link[Config]


def load_config(path: Path | str) -> Config:
    return parse_yaml(read_config(path), str(path), Config)
