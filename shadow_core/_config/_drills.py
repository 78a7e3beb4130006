import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from shadow_core._config._base import Section, Share, Timeout
from shadow_core._config._policy import Text, _as_list
from shadow_core._replay import Fault

_SHORT = re.compile(r"(?P<tool>.+):\s*(?P<kind>\w+)(?:=(?P<seconds>[^@]+))?(?:@(?P<when>.+))?")


class FaultConfig(Section):
    tool: Text
    kind: Literal["timeout", "429", "5xx", "empty", "latency", "one_of_parallel"]
    probability: Share | None = None
    nth: PositiveInt | None = None
    seconds: Timeout | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (found := _SHORT.fullmatch(value.strip())):
            raise ValueError(
                f"{value!r} is not a fault: write it like get_order:429, refund:timeout@1, "
                "search:5xx@30% or search:latency=2s"
            )
        fields = found.groupdict()
        when = fields.pop("when")
        return fields | {"nth" if when and when.isdecimal() else "probability": when}

    @field_validator("kind", mode="before")
    @classmethod
    def _status_as_text(cls, kind: Any) -> Any:
        return str(kind) if type(kind) is int else kind

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.nth is not None and self.probability is not None:
            raise ValueError("give `nth` or `probability`, not both")
        if self.seconds is not None and self.kind != "latency":
            raise ValueError("only a `latency` fault has `seconds`")
        return self

    def fault(self) -> Fault:
        probability = 1.0 if self.probability is None else self.probability
        return Fault(self.tool, self.kind, probability, self.nth, self.seconds or 1.0)


FaultList = Annotated[list[FaultConfig], BeforeValidator(_as_list)]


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
