"""A pool's stats, for Prometheus."""

from collections.abc import Iterator

import torch_deploy
from prometheus_client import core


def _buckets(buckets: list[tuple[float, int]], total: int) -> list[tuple[str, int]]:
    return [*((str(bound), count) for bound, count in buckets), ("+Inf", total)]


class PoolCollector:
    def __init__(self, pool: torch_deploy.Pool, models: dict[str, torch_deploy.Replicated]) -> None:
        self.pool, self.models = pool, models

    def collect(self) -> Iterator[core.Metric]:
        yield from self._of_pool()
        yield from self._of_models()

    def _of_models(self) -> Iterator[core.Metric]:
        by_model = {name: model.stats() for name, model in self.models.items()}
        for name, meaning in {
            "wait_seconds": "From a call's submission to its start.",
            "run_seconds": "From a call's start to its end.",
            "batch_sizes": "The number of calls in a batch.",
        }.items():
            family = core.HistogramMetricFamily(f"torch_deploy_{name}", meaning, labels=["model"])
            for model, stats in by_model.items():
                histogram = getattr(stats, name)
                family.add_metric(
                    [model], _buckets(histogram.buckets, histogram.count), histogram.sum
                )
            yield family

    def _of_pool(self) -> Iterator[core.Metric]:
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
            "replacements": "Interpreters that were stuck or killed.",
        }.items():
            yield core.CounterMetricFamily(f"torch_deploy_{name}", meaning, getattr(stats, name))
        busy = core.CounterMetricFamily(
            "torch_deploy_busy_seconds", "Time spent running calls.", labels=["interpreter"]
        )
        for index, seconds in enumerate(stats.busy_seconds):
            busy.add_metric([str(index)], seconds)
        yield busy
        yield core.HistogramMetricFamily(
            "torch_deploy_latency_seconds",
            "From a call's submission to its end.",
            _buckets(stats.latency_buckets, stats.calls),
            stats.latency_sum,
        )
