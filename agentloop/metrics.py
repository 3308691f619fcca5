"""What one process has done since it started. No label names a person or a session."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prometheus_client import Metric

_TURN_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 300, float("inf"))
_COUNTERS = {
    "turns": ("Turns that have ended", ("outcome",)),
    "model_errors": ("Attempts to call a model that failed", ("model", "status")),
    "tokens": ("Tokens. Input includes those that were cached", ("model", "kind")),
    "cost_usd": ("Cost, where the price is known", ("model",)),
    "compactions": ("Summaries that were planned and carried out", ("reason", "result")),
}


class Metrics:
    """Plain numbers, so that only a scrape imports the Prometheus client."""

    def __init__(self) -> None:
        self._counts: dict[str, defaultdict[tuple[str, ...], float]] = {name: defaultdict(float) for name in _COUNTERS}
        self._turns_within: Counter[int] = Counter()
        self._turn_seconds = 0.0
        self._queues: Mapping[str, int] = {}

    def turn_ended(self, outcome: str, seconds: float) -> None:
        self._counts["turns"][outcome,] += 1
        self._turns_within[bisect.bisect_left(_TURN_SECONDS, seconds)] += 1
        self._turn_seconds += seconds

    def model_failed(self, model: str, status: int | None) -> None:
        self._counts["model_errors"][model, str(status or "none")] += 1

    def model_used(self, model: str, cost: float | None, **tokens: int) -> None:
        self._counts["cost_usd"][model,] += cost or 0
        for kind, count in tokens.items():
            self._counts["tokens"][model, kind] += count

    def compacted(self, reason: str, *, failed: bool) -> None:
        self._counts["compactions"][reason, "failed" if failed else "done"] += 1

    def exposition(self, queues: Mapping[str, int]) -> bytes:
        """Prometheus text. `queues` are the depths in the store, which all of its processes share."""
        from prometheus_client import generate_latest

        self._queues = queues
        return generate_latest(self)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
        from prometheus_client.utils import floatToGoString

        depth = GaugeMetricFamily("agentloop_queue_depth", "What waits in the store", labels=["queue"])
        for queue, waiting in self._queues.items():
            depth.add_metric([queue], waiting)
        yield depth
        within = itertools.accumulate(self._turns_within[index] for index in range(len(_TURN_SECONDS)))
        buckets = list(zip(map(floatToGoString, _TURN_SECONDS), within, strict=True))
        yield HistogramMetricFamily("agentloop_turn_seconds", "How long turns ran", buckets, self._turn_seconds)
        for name, (summary, labels) in _COUNTERS.items():
            counter = CounterMetricFamily(f"agentloop_{name}", summary, labels=labels)
            for values, count in self._counts[name].items():
                counter.add_metric(values, count)
            yield counter
        cached, sent = (self._tokens(kind) for kind in ("cached", "input"))
        yield GaugeMetricFamily("agentloop_cache_share", "The share of input that was cached", cached / (sent or 1))

    def _tokens(self, kind: str) -> float:
        return sum(count for (_, each), count in self._counts["tokens"].items() if each == kind)
