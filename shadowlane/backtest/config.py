import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, PositiveInt

from shadow_core.config.values import Section, Timeout
from shadow_store.config import AgentConfig
from shadowlane._money import dollars

_NUMBER = r"(\d{1,3}(?:,\d{3})+(?:\.\d+)?|[\d_]*\.?\d+)"
_SCALES = {"": 1, "k": 10**3, "m": 10**6}


class SpendLimit(NamedTuple):
    amount: float
    unit: Literal["tokens", "dollars"]

    def __str__(self) -> str:
        return dollars(self.amount) if self.unit == "dollars" else f"{self.amount:,.0f} tokens"


def parse_budget(value: Any) -> SpendLimit:
    """Tokens from `500000` or `2M`; dollars from `$5` or `5usd`."""
    if isinstance(value, SpendLimit):
        return value
    text = str(value).strip().lower()
    limit = None
    if found := re.fullmatch(rf"\$\s*{_NUMBER}|{_NUMBER}\s*(?:usd|dollars?|\$)", text):
        limit = SpendLimit(float(re.sub("[,_]", "", found[1] or found[2])), "dollars")
    elif found := re.fullmatch(rf"{_NUMBER}\s*([km]?)\s*(?:tokens?)?", text):
        tokens = float(re.sub("[,_]", "", found[1])) * _SCALES[found[2]]
        looks_like_money = "." in found[1] and not found[2]
        limit = SpendLimit(tokens, "tokens") if tokens >= 1 and not looks_like_money else None
    if limit is None or not limit.amount:
        raise ValueError(f"{value!r} is not a budget: write tokens as 2M, or dollars as 5usd")
    return limit


class BacktestConfig(Section):
    candidates: Annotated[dict[str, AgentConfig], BeforeValidator(lambda v: v or {})] = Field(
        default_factory=dict
    )
    budget: Annotated[SpendLimit, BeforeValidator(parse_budget)] | None = None
    concurrency: PositiveInt = 16  # captures being replayed
    max_groups: PositiveInt = 50  # of `--by`
    max_sent: PositiveInt = 20  # backtests that the hub keeps
    starts_canary: bool = False  # whether a pass that was sent to the hub is enough
    pass_lasts: Timeout = 86400
