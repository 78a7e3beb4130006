from typing import Literal

from pydantic import Field, PositiveInt

from shadow_core.config.policy import Names
from shadow_core.config.values import Section, Timeout


class SmokeConfig(Section):
    cases: Names = Field(min_length=1)  # files or folders
    every: Timeout = 900
    side: Literal["control", "candidate"] | None = None  # None: the control, if there is one
    alert_after: PositiveInt = 2  # failures in a row
    max_cases: PositiveInt = 20
