"""What Prometheus is told. No label holds an id."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from streamd.wire.events import DecisionEvent

_LATENCIES_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 3)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.calls_started = self._counter("calls_started", "Calls taken.", "profile")
        self.refusals = self._counter(
            "refusals", "Calls, requests and connections refused.", "cause"
        )
        self._ended = self._counter("calls_ended", "Calls ended.", "ended_by", "decision")
        decisions = self._counter("decisions", "Events published.", "decision", "reason")
        self._decisions = cache(decisions.labels)
        self._lost = self._counter("packets_lost", "RTP packets that never came, of ended calls.")
        self._dropped = self._counter("packets_dropped", "RTP packets refused, of ended calls.")
        self.webhooks = self._counter("webhooks", "Tries of webhooks, and drops.", "result")
        self.records_dropped = self._counter("records_dropped", "Calls ended but not recorded.")
        self.latency = Histogram(
            "streamd_latency_seconds",
            "From a tick of audio being read to its result.",
            registry=self.registry,
            buckets=_LATENCIES_S,
        )

    def gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"streamd_{name}", meaning, registry=self.registry)

    def decided(self, event: DecisionEvent) -> None:
        self._decisions(event.decision, event.reason).inc()
        if event.summary:
            self._ended.labels(event.summary.ended_by, event.decision).inc()
            self._lost.inc(event.summary.lost_packets)
            self._dropped.inc(event.summary.dropped_packets)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"streamd_{name}", meaning, labels, registry=self.registry)
