"""PromQL that stays right with several replicas.

Hubs read their figures from Redis, so all report the same and are joined with max. Each gateway
counts its own requests, so gateways are summed. Rates come first: a replica restarts alone.
"""

AGENT = 'agent="$agent"'
VERSION = 'candidate=~"$version"'


def series(name: str, *matchers: str) -> str:
    return f"shadowlane_{name}{{{', '.join([AGENT, *matchers])}}}"


def _rate(selector: str) -> str:
    return f"rate({selector}[$__rate_interval])"


def _join(operator: str, by: str, inner: str) -> str:
    return f"{operator} by ({by}) ({inner})" if by else f"{operator}({inner})"


def hub(name: str, *matchers: str, by: str = "") -> str:
    """`by` must hold every label that tells the series apart, or max would pick one of them."""
    return _join("max", by, series(name, *matchers))


def hub_rate(name: str, *matchers: str, by: str = "") -> str:
    return _join("max", by, _rate(series(name, *matchers)))


def hub_steps(name: str, by: str) -> str:
    """The exact increase in each step, for events too rare for a rate."""
    return f"{hub(name, by=by)} - max by ({by}) ({series(name)} offset $__interval) > 0"


def pair(name: str, *matchers: str, by: str = "") -> str:
    return hub(name, VERSION, *matchers, by=f"candidate, {by}".rstrip(", "))


def pair_rate(name: str, *matchers: str, by: str = "") -> str:
    return hub_rate(name, VERSION, *matchers, by=f"candidate, {by}".rstrip(", "))


def per_comparison(rate: str) -> str:
    return f"{rate} / on (candidate) group_left {pair_rate('comparisons_total')}"


def gateways(name: str, by: str = "") -> str:
    return _join("sum", by, series(f"gateway_{name}"))


def gateways_rate(name: str, *matchers: str, by: str = "") -> str:
    return _join("sum", by, _rate(series(f"gateway_{name}", *matchers)))


def age(name: str) -> str:
    return f"time() - {hub(name)}"
