"""The `drills` section."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from shadow_core.config.faults import FaultList
from shadow_core.config.values import Section, Share


class DrillsConfig(Section):
    share: Share = 0  # of compared requests, replayed once more with faults
    faults: FaultList = Field(default_factory=list)
    seed: int = 0
    max_examples: PositiveInt = 50

    @model_validator(mode="after")
    def _has_both(self) -> Self:
        if self.share and not self.faults:
            raise ValueError("drills need `faults`, such as ['refund:timeout@1']")
        if self.faults and "share" not in self.model_fields_set:
            raise ValueError("drills need a `share` of the requests, such as 5%")
        return self
