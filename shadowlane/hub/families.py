from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.registry import Collector

_MAX_LABEL = 120


class Families(Collector):
    """One scrape's samples. Names gain the `shadowlane_` prefix, and samples the `agent` label."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._families: dict[str, Metric] = {}
        self._series: dict[tuple[str, tuple[tuple[str, str], ...]], int] = {}

    def counter(self, name: str, help: str, value: float, /, **labels: str) -> None:
        """`name` without `_total`."""
        self._add(name, "counter", help, "_total", value, labels)

    def gauge(self, name: str, help: str, value: float | None, /, **labels: str) -> None:
        """An unknown value leaves no sample, so that it never reads as zero."""
        if value is not None:
            self._add(name, "gauge", help, "", value, labels)

    def histogram(
        self, name: str, help: str, counts: dict[float, float], total: float, /, **labels: str
    ) -> None:
        """`counts` has each bucket's own count by upper bound, ascending up to infinity."""
        running = 0.0
        for bound, count in counts.items():
            running += count
            edge = "+Inf" if bound == float("inf") else str(float(bound))
            self._add(name, "histogram", help, "_bucket", running, labels | {"le": edge})
        self._add(name, "histogram", help, "_count", running, labels)
        self._add(name, "histogram", help, "_sum", total, labels)

    def _add(
        self, name: str, kind: str, help: str, suffix: str, value: float, labels: dict[str, str]
    ) -> None:
        name = f"shadowlane_{name}"
        if name not in self._families:
            self._families[name] = Metric(name, help, kind)
        family = self._families[name]
        labels = {"agent": self._agent} | {key: text[:_MAX_LABEL] for key, text in labels.items()}
        # Labels that are equal once cut share a series; a repeated one would fail the scrape.
        place = self._series.setdefault((name + suffix, tuple(labels.items())), len(family.samples))
        if place == len(family.samples):
            family.add_sample(name + suffix, labels, value)
        else:
            earlier = family.samples[place]
            family.samples[place] = earlier._replace(value=earlier.value + value)

    def collect(self) -> Iterable[Metric]:
        return self._families.values()
