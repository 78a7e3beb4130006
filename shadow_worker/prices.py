"""What turns cost, from the price list that ships inside genai-prices."""

import functools
import math
import operator
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, Provider

from shadow_core.run import Iteration, Run, Turn


def price(run: Run) -> None:
    """Fill in each turn's cost, where its model and its usage are known."""
    for turn in run.turns:
        if turn.cost is None:
            turn.cost = _cost(turn)


def _cost(turn: Turn) -> float | None:
    parts: list[Turn | Iteration] = list(turn.iterations) if turn.iterations else [turn]
    costs = [_cost_of_part(part, part.model or turn.model, turn.provider) for part in parts]
    return None if None in costs else sum(cost or 0.0 for cost in costs)


def _cost_of_part(turn: Turn | Iteration, model: str | None, host: str | None) -> float | None:
    if not model or turn.input_tokens is None or turn.output_tokens is None:
        return None
    read, written = turn.cached_tokens or 0, turn.cache_write_tokens or 0
    fresh = turn.input_tokens - read - written
    # Some prices change with the date or the hour, so rates are kept for a minute.
    rates = _rates(model[:200], (host or "")[:200], int(time.time() // 60))
    if rates is None or fresh < 0:
        return None
    counts = (fresh, read, written, turn.output_tokens)
    if turn.input_tokens >= rates.first_tier or turn.cache_write_1h_tokens:
        return _listed_cost(rates.provider, rates.model, *counts, turn.cache_write_1h_tokens or 0)
    return rates.per_request + sum(map(operator.mul, rates.per_token, counts))


@dataclass(frozen=True, slots=True)
class _Rates:
    """Below its first tier a price is linear, which is far cheaper than asking the library."""

    provider: Provider
    model: ModelInfo
    first_tier: float
    per_request: float
    per_token: tuple[float, ...]


@functools.lru_cache(maxsize=1024)
def _rates(model_name: str, host: str, _minute: int) -> _Rates | None:
    if (listed := _look_up(model_name, host)) is None:
        return None
    provider, model = listed
    one_of_each = [(0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)]
    costs = [_listed_cost(provider, model, *counts) for counts in one_of_each]
    base, *each = [cost or 0.0 for cost in costs]
    prices = vars(model.get_prices(datetime.now(UTC))).values()
    if None in costs or (any(prices) and not any(each)):
        return None  # priced by something other than tokens, such as images or seconds
    starts = [tier.start for price in prices for tier in getattr(price, "tiers", ())]
    first_tier = min(starts, default=math.inf)
    return _Rates(provider, model, first_tier, base, tuple(cost - base for cost in each))


def _listed_cost(
    provider: Provider,
    model: ModelInfo,
    fresh: int,
    read: int,
    written: int,
    output: int,
    for_an_hour: int = 0,
) -> float | None:
    try:
        usage = Usage(
            input_tokens=fresh + read + written,
            output_tokens=output,
            cache_read_tokens=read,
            cache_write_tokens=written,
            **({"cache_write_1h_tokens": for_an_hour} if for_an_hour else {}),
        )
        return float(model.calc_price(usage, provider).total_price)
    except (ValueError, ArithmeticError, TypeError):  # an older list has no one-hour prices
        return None


def _look_up(model: str, host: str) -> tuple[Provider, ModelInfo] | None:
    """At the host's prices if the list knows it; behind a proxy, at those of the model's maker."""
    prices = get_snapshot()
    try:
        provider = prices.find_provider(None, None, f"https://{host}/")
    except LookupError:
        provider = None
    name = model.rpartition("/")[2] if model.startswith("arn:") else model.removeprefix("models/")
    try:
        return prices.find_provider_model(name, provider, None, None)
    except LookupError:
        return None
