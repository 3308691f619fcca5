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
    "refusals": ("Messages that were not taken", ("channel", "reason")),
    "tool_calls": ("Tool calls that have ended", ("tool", "result")),
    "tool_seconds": ("Time spent in tool calls, waits for approval included", ("tool",)),
    "approvals": ("Tool calls that needed approval", ("result",)),
    "http_requests": ("Requests to the HTTP API", ("route", "status")),
    "deliveries": ("Attempts to send a message, or a part of one, from the outbox", ("channel", "result")),
}
_MOST_SERIES = 500


class Metrics:
    """Plain numbers, so that only a scrape imports the Prometheus client."""

    def __init__(self) -> None:
        self._counts: dict[str, defaultdict[tuple[str, ...], float]] = {name: defaultdict(float) for name in _COUNTERS}
        self._turns_within: Counter[int] = Counter()
        self._turn_seconds = 0.0
        self._queues: Mapping[str, int] = {}

    def count(self, name: str, *labels: str, by: float = 1) -> None:
        """Labels come from the configuration and from code, but even those cannot add series without end."""
        series = self._counts[name]
        series[labels if labels in series or len(series) < _MOST_SERIES else ("other",) * len(labels)] += by

    def tool_ended(self, tool: str, seconds: float, *, failed: bool) -> None:
        self.count("tool_calls", tool, "failed" if failed else "done")
        self.count("tool_seconds", tool, by=seconds)

    def turn_ended(self, outcome: str, seconds: float) -> None:
        self.count("turns", outcome)
        self._turns_within[bisect.bisect_left(_TURN_SECONDS, seconds)] += 1
        self._turn_seconds += seconds

    def model_failed(self, model: str, status: int | None) -> None:
        self.count("model_errors", model, str(status or "none"))

    def model_used(self, model: str, cost: float | None, **tokens: int) -> None:
        self.count("cost_usd", model, by=cost or 0)
        for kind, count in tokens.items():
            self.count("tokens", model, kind, by=count)

    def compacted(self, reason: str, *, failed: bool) -> None:
        self.count("compactions", reason, "failed" if failed else "done")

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
