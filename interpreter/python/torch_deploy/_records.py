"""What a pool reports."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class LogRecord:
    """A record of an interpreter's logging module."""

    interpreter: int
    level: int
    logger: str
    message: str  # with the exception's traceback, if there is one
    exception: BaseException | None = None  # a GuestError, unless its type is built in
    extra: dict[str, Any] = field(default_factory=dict, hash=False)  # as JSON holds them, or reprs


@dataclass(frozen=True)
class MemoryUse:
    """The tensor storage that an object's replicas hold, on any device."""

    shared_bytes: int  # used by several replicas, and counted once
    private_bytes: int  # used by one alone, summed over the replicas


@dataclass(frozen=True)
class Stats:
    """Counts since the pool opened. Times are in seconds, and latency includes the wait."""

    queue_depth: int
    busy_interpreters: int
    calls: int  # that have ended
    errors: int  # timeouts and cancellations among them
    timeouts: int
    cancellations: int
    rejections: int  # by a full queue; they count nowhere else
    batches: int
    graph_calls: int  # of modules under cuda_graphs
    graph_replays: int  # those of them that replayed a graph
    busy_seconds: list[float]  # for each interpreter
    latency_sum: float
    latency_buckets: list[tuple[float, int]]  # a bound, and the calls that took no longer
    latency_p50: float
    latency_p99: float
    replacements: int  # interpreters that have been set aside as stuck
    failure: str | None  # why the process should be restarted


@dataclass(frozen=True)
class Histogram:
    """A distribution, as Prometheus has it."""

    count: int
    sum: float
    buckets: list[tuple[float, int]]  # a bound, and how many values are no greater
    p50: float
    p99: float


@dataclass(frozen=True)
class ObjectStats:
    """Of one object's calls that have ended."""

    calls: int
    failed: int
    wait_seconds: Histogram  # until the call began or, if it never did, ended
    run_seconds: Histogram
    batch_sizes: Histogram  # the number of calls in each batch
