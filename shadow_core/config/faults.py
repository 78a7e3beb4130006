"""A fault, as a config, a case file or a flag names it."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, PositiveInt, field_validator, model_validator

from shadow_core.config.policy import Text, _as_list
from shadow_core.config.values import Section, Share, Timeout
from shadow_core.replay import Fault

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
