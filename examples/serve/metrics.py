"""A pool's stats, for Prometheus."""

from collections.abc import Iterator

import torch_deploy
from prometheus_client import core


class PoolCollector:
    def __init__(self, pool: torch_deploy.Pool) -> None:
        self.pool = pool

    def collect(self) -> Iterator[core.Metric]:
        stats = self.pool.stats()
        for name, meaning in {
            "queue_depth": "Calls that wait for an interpreter.",
            "busy_interpreters": "Interpreters that run a call or a stream.",
        }.items():
            yield core.GaugeMetricFamily(f"torch_deploy_{name}", meaning, getattr(stats, name))
        for name, meaning in {
            "calls": "Calls that have ended.",
            "errors": "Calls that failed.",
            "timeouts": "Calls whose deadline passed.",
            "rejections": "Calls that a full queue refused.",
            "batches": "Batches that have run.",
        }.items():
            yield core.CounterMetricFamily(f"torch_deploy_{name}", meaning, getattr(stats, name))
        busy = core.CounterMetricFamily(
            "torch_deploy_busy_seconds", "Time spent running calls.", labels=["interpreter"]
        )
        for index, seconds in enumerate(stats.busy_seconds):
            busy.add_metric([str(index)], seconds)
        yield busy
        buckets = [(str(bound), count) for bound, count in stats.latency_buckets]
        yield core.HistogramMetricFamily(
            "torch_deploy_latency_seconds",
            "From a call's submission to its end.",
            [*buckets, ("+Inf", stats.calls)],
            stats.latency_sum,
        )
