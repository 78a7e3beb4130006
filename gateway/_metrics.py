"""The gateway's metrics. Requests add to plain dictionaries, which cost no lock."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

_PREFIX = "shadowlane_gateway_"
_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 320.0)
_COUNTERS: dict[str, tuple[str, ...]] = {
    "requests": ("Requests, by who served them and the status class.", "upstream", "code"),
    "upstream_failures": ("Requests that an upstream did not answer whole.", "upstream", "reason"),
    "mirrored": ("Requests written to Redis for replay.",),
    "skipped": ("Requests that were not mirrored.", "reason"),
    "publish_failures": ("Failed attempts to write mirrored requests to Redis.",),
    "limits_hit": ("Times a configured limit was reached, by its key.", "limit"),
    "log_lines_dropped": ("Log lines that could not be written.",),
    "read_only": ("Requests of a read-only stage, by what became of the answer.", "result"),
}
_GAUGES = {
    "in_flight_requests": "Requests being served, with open streams and WebSockets.",
    "queue_entries": "Mirrored requests waiting for Redis.",
    "queue_bytes": "Bytes of mirrored requests that wait for Redis.",
    "captured_bytes": "Bytes of the copies of requests that are not yet in the queue.",
    "redis_up": "Whether the last write to Redis succeeded.",
    "canary_share_ratio": "The share of new conversations that this gateway sends to the canary.",
}
# A series that first appears at 1 shows no increase, so those that alerts watch start at 0.
_FROM_ZERO = [
    ("mirrored",),
    ("publish_failures",),
    ("skipped", "queue_full"),
    ("skipped", "too_many_open"),
    ("skipped", "body_too_large"),
    ("requests", "primary", "2xx"),
    ("requests", "primary", "5xx"),
    ("upstream_failures", "primary", "unreachable"),
    ("upstream_failures", "primary", "timeout"),
    ("upstream_failures", "primary", "broken"),
]
_CLASSES = {number: f"{number}xx" for number in range(1, 6)}


class Metrics(Collector):
    def __init__(self, agent: str, dropped_log_lines: Callable[[], int] = int) -> None:
        self._dropped_log_lines = dropped_log_lines
        self.gauges: dict[str, Callable[[], float]] = {}
        self._agent = agent
        self._counts: dict[tuple[str, ...], int] = defaultdict(int, dict.fromkeys(_FROM_ZERO, 0))
        self._buckets: dict[str, list[int]] = defaultdict(lambda: [0] * (len(_BUCKETS) + 1))
        self._seconds: dict[str, float] = defaultdict(float)
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def count(self, *name_and_labels: str, by: int = 1) -> None:
        self._counts[name_and_labels] += by

    def request(self, upstream: str, status: int | None, seconds: float) -> None:
        self._counts["requests", upstream, _CLASSES.get((status or 0) // 100, "none")] += 1
        self._buckets[upstream][bisect.bisect_left(_BUCKETS, seconds)] += 1
        self._seconds[upstream] += seconds

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        self._counts["log_lines_dropped",] = self._dropped_log_lines()
        for name, (text, *labels) in _COUNTERS.items():
            counter = CounterMetricFamily(_PREFIX + name, text, labels=["agent", *labels])
            for (counted, *values), count in self._counts.items():
                if counted == name:
                    counter.add_metric([self._agent, *values], count)
            yield counter
        for name, read in self.gauges.items():
            gauge = GaugeMetricFamily(_PREFIX + name, _GAUGES[name], labels=["agent"])
            gauge.add_metric([self._agent], float(read()))
            yield gauge
        histogram = HistogramMetricFamily(
            _PREFIX + "request_duration_seconds",
            "Time from a request's head to the end of its response.",
            labels=["agent", "upstream"],
        )
        for upstream, counts in self._buckets.items():
            bounds = [*map(str, _BUCKETS), "+Inf"]
            buckets = list(zip(bounds, itertools.accumulate(counts), strict=True))
            histogram.add_metric([self._agent, upstream], buckets, self._seconds[upstream])
        yield histogram
