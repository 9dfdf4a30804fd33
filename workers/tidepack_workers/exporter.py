"""Serves the workers' shared metrics to Prometheus. Only the leading watcher does, so nothing is counted twice."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric as Family

from tidepack.adapters.redis.store import RedisStore
from tidepack.ports.errors import OutageError
from tidepack.stages.metrics import SEPARATOR, Metric
from tidepack_workers.broker import CeleryQueue
from tidepack_workers.settings import Settings


class Exporter:
    def __init__(self, settings: Settings, store: RedisStore, queue: CeleryQueue, leading: Callable[[], bool]) -> None:
        self._settings, self._store, self._queue, self._leading = settings, store, queue, leading

    def serve(self) -> None:
        registry = CollectorRegistry(auto_describe=False)
        registry.register(self)
        start_http_server(self._settings.metrics_port, self._settings.listen_address, registry)

    def collect(self) -> Iterator[Family]:
        values: dict[str, float] | None = None
        with suppress(OutageError):
            if self._leading():
                depths = self._queue.depths()
                values = self._store.metrics() | {Metric.QUEUE_DEPTH.key(name): n for name, n in depths.items()}
        yield GaugeMetricFamily("tidepack_leader", "1 on the watcher that keeps the mirror.", values is not None)
        if values is not None:
            yield from families(values)


def families(values: dict[str, float]) -> Iterator[Family]:
    series: dict[str, dict[tuple[str, ...], float]] = {}
    for key, value in sorted(values.items()):
        name, *labels = key.split(SEPARATOR)
        series.setdefault(name, {})[tuple(labels)] = value
    for metric in Metric:
        kind, text, names, buckets = metric.value
        name, found = f"tidepack_{metric.name.lower()}", series.get(metric.name.lower(), {})
        if kind == "histogram":
            histogram = HistogramMetricFamily(name, text, labels=names)
            for own in sorted({labels[:-1] for labels in found}) or [()] * (not names):
                counts = accumulate(found.get((*own, str(bucket)), 0) for bucket in range(len(buckets) + 1))
                bounds = [*(str(float(bound)) for bound in buckets), "+Inf"]
                histogram.add_metric(own, list(zip(bounds, counts, strict=True)), found.get((*own, "sum"), 0))
            yield histogram
        else:
            family = (CounterMetricFamily if kind == "counter" else GaugeMetricFamily)(name, text, labels=names)
            for own, value in (found if found or names else {(): 0}).items():
                family.add_metric(own, value)
            yield family
