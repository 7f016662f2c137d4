"""Prometheus metrics. Every label comes from a fixed list or names a replica; none comes from a request."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Receive, Scope, Send

from shadowpost.client.requests import REQUEST_TYPES
from shadowpost.engine.server.streaming import OUTCOME_KEY

BUCKET_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)

_NAMES_BY_PATH = {call.get_path(): call.name for call in REQUEST_TYPES}
_HELP = {
    "requests": "Calls in the engine, running or waiting.",
    "calls_total": "Calls that the replica was given.",
    "restarts_total": "Restarts of the worker process.",
    "rows": "Rows in the batch.",
    "cache_fill": "The fraction of the key-value cache in use.",
    "steps_total": "Steps of the model.",
    "tokens_total": "Tokens through the model.",
}


class _ReplicaCollector(Collector):
    def __init__(self, stats: Mapping[str, Mapping[str, float]]) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        for name in sorted({name for values in self._stats.values() for name in values}):
            family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = family_type(f"shadowpost_engine_{name}", _HELP.get(name, name), labels=["replica"])
            for replica, values in self._stats.items():
                family.add_metric([replica], values[name])
            yield family


class ServerMetrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._call_counter = Counter("shadowpost_calls", "Calls that ended.", ["call", "outcome"], registry=registry)
        self._open_gauge = Gauge("shadowpost_calls_open", "Calls being received or answered.", registry=registry)
        self._duration_histogram = Histogram(
            "shadowpost_call_seconds", "How long calls took.", ["call"], buckets=BUCKET_SECONDS, registry=registry
        )
        self._ready_gauge = Gauge("shadowpost_replicas_ready", "Engines that can serve.", registry=registry)

    def wrap_app(self, app: ASGIApp) -> ASGIApp:
        async def record_request(scope: Scope, receive: Receive, send: Send) -> None:
            name = _NAMES_BY_PATH.get(scope.get("path", ""))
            if name is None:
                await app(scope, receive, send)
                return
            with self._open_gauge.track_inprogress(), self._duration_histogram.labels(name).time():
                await app(scope, receive, send)
            self._call_counter.labels(name, scope.get(OUTCOME_KEY, "dropped")).inc()

        return record_request

    def render_text(self, stats: Mapping[str, Mapping[str, float]]) -> bytes:
        self._ready_gauge.set(len(stats))
        return generate_latest(self._registry) + generate_latest(_ReplicaCollector(stats))
