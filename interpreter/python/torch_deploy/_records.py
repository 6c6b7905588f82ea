"""What a pool reports."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class LogRecord:
    """A record of an interpreter's logging module."""

    interpreter: int  # its index in the pool
    level: int  # as in logging: 20 is INFO
    logger: str  # the logger's name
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

    queue_depth: int  # calls that wait for an interpreter
    busy_interpreters: int  # that run a call or are leased
    calls: int  # that have ended
    errors: int  # timeouts and cancellations among them
    timeouts: int  # calls whose deadline passed
    cancellations: int  # calls that were cancelled
    rejections: int  # by a full queue; they count nowhere else
    batches: int  # that have run
    graph_calls: int  # of modules under cuda_graphs
    graph_replays: int  # those of them that replayed a graph
    busy_seconds: list[float]  # for each interpreter
    latency_sum: float  # over all calls
    latency_buckets: list[tuple[float, int]]  # a bound, and the calls that took no longer
    latency_p50: float  # the median, estimated from the buckets
    latency_p99: float  # the 99th percentile, likewise
    replacements: int  # interpreters that have been set aside, as stuck or killed
    kept_interpreters: int  # that have left and could not end, so that they keep some memory
    failure: str | None  # why the process should be restarted


@dataclass(frozen=True)
class Histogram:
    """A distribution, as Prometheus has it."""

    count: int  # of values
    sum: float  # of those values
    buckets: list[tuple[float, int]]  # a bound, and how many values are no greater
    p50: float  # the median, estimated from the buckets
    p99: float  # the 99th percentile, likewise


@dataclass(frozen=True)
class ObjectStats:
    """Of one object's calls that have ended."""

    calls: int  # all of them
    failed: int  # those that raised, timed out or were cancelled
    wait_seconds: Histogram  # until the call began or, if it never did, ended
    run_seconds: Histogram  # from then to its end
    batch_sizes: Histogram  # the number of calls in each batch
