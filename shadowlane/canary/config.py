import itertools
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from shadow_core.config.values import Duration, Section, Share, Timeout, Url
from shadowlane.canary.records import MAX_STAGES, Advance, Stage, StageKind


def _off_is_none(value: Any) -> Any:
    if value is None:  # a forgotten value must not turn a check off
        raise ValueError("this is empty: give a limit, or write off")
    return None if value is False or value == "off" else value


Margin = Annotated[Share | None, BeforeValidator(_off_is_none)]
Factor = Annotated[Annotated[float, Field(ge=1)] | None, BeforeValidator(_off_is_none)]
_ORDER = {"shadow": 0, "read_only": 1, "live": 2}


class StageConfig(Section):
    """A mapping, or in short `shadow`, `read-only 10%` or `5%`."""

    kind: StageKind = "live"
    share: Share = 0
    min_duration: Duration | None = None
    min_traffic: PositiveInt | None = None
    advance: Advance | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if isinstance(value, int | float):
            return {"share": value}
        if not isinstance(value, str):
            return value
        kind, _, share = value.strip().partition(" ")
        return {"kind": kind, "share": share or 0} if kind[:1].isalpha() else {"share": value}

    @field_validator("kind", mode="before")
    @classmethod
    def _hyphen_too(cls, kind: Any) -> Any:
        return kind.lower().replace("-", "_") if isinstance(kind, str) else kind

    @model_validator(mode="after")
    def _share_fits_kind(self) -> Self:
        if self.kind == "shadow" and self.share:
            raise ValueError("a shadow stage serves no user: remove its share")
        if self.kind != "shadow" and not self.share:
            raise ValueError(f"a {self.kind} stage needs a share above 0, such as 5%")
        return self


class CanaryLimits(Section):
    errors: Margin = 0.02
    responses: Margin = 0.02
    shapes: Margin = 0.02
    rules: Margin = 0.02
    latency: Factor = 1.5
    tokens: Factor = 1.25
    turns: Factor = 1.25
    cost: Factor = 1.25
    answers: Margin = 0.1
    arguments: Margin = 0.1
    writes: Factor = 1.5
    writes_of: dict[str, Factor] = Field(default_factory=dict)


class BoundConfig(Section):
    """How far past its limit a stage must show that a check is not."""

    times: float = Field(default=1.25, ge=1, le=100)
    plus: Annotated[Share, Field(gt=0)] = 0.015


class OutcomeConfig(Section):
    min: float = 0
    max: float = 1
    better: Literal["higher", "lower"] = "higher"
    limit: Share = 0.05  # of the range from min to max

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be below max: for a rating, write min: 1 and max: 5")
        return self


class CanaryConfig(Section):
    url: Url
    ca_file: str | None = None
    stages: list[StageConfig] = Field(
        default_factory=lambda: [StageConfig(share=share) for share in (0.01, 0.05, 0.25, 1)],
        max_length=MAX_STAGES,
    )
    min_duration: Duration = 3600
    min_traffic: PositiveInt = 200
    advance: Advance = "auto"
    limits: CanaryLimits = CanaryLimits()
    bound: Annotated[BoundConfig | None, BeforeValidator(_off_is_none)] = BoundConfig()
    outcomes: dict[Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")], OutcomeConfig] = Field(
        default_factory=dict
    )
    burst: int = Field(default=5, ge=2, le=100)
    read_only_timeout: Timeout = 30
    step_every: Timeout = 5
    handover: Duration = 300
    max_conversations: PositiveInt = 100_000
    max_write_tools: PositiveInt = 50

    @field_validator("stages")
    @classmethod
    def _stages_rise(cls, stages: list[StageConfig]) -> list[StageConfig]:
        for number, (earlier, later) in enumerate(itertools.pairwise(stages), 2):
            if (_ORDER[later.kind], later.share) <= (_ORDER[earlier.kind], earlier.share):
                raise ValueError(
                    f"stage {number} does not go further than the one before: list shadow, then "
                    "read-only, then live stages, with rising shares"
                )
        if not stages or (stages[-1].kind, stages[-1].share) != ("live", 1):
            raise ValueError("the last stage must be 100%: to stop short, use advance: approval")
        return stages

    def plan(self) -> list[Stage]:
        return [
            Stage(
                stage.kind,
                stage.share,
                self.min_duration if stage.min_duration is None else stage.min_duration,
                stage.min_traffic or self.min_traffic,
                stage.advance or self.advance,
            )
            for stage in self.stages
        ]
