"""What a pool reports."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class LogRecord:
    """A record of an interpreter's logging module."""

    interpreter: int  # the index of the interpreter that logged it
    level: int  # as in logging: 20 is INFO
    logger: str  # the logger's name
    message: str  # the text, followed by the exception's traceback if there is one
    exception: BaseException | None = None  # a GuestError, unless its type is built in
    extra: dict[str, Any] = field(default_factory=dict, hash=False)  # JSON values, or else reprs


@dataclass(frozen=True)
class MemoryUse:
    """The tensor storage that an object's replicas hold, on any device."""

    shared_bytes: int  # used by several replicas, and counted once
    private_bytes: int  # used by one alone, summed over the replicas


@dataclass(frozen=True)
class Stats:
    """Counts since the pool opened. Times are in seconds, and latency includes the wait."""

    queue_depth: int  # calls that wait for an interpreter
    busy_interpreters: int  # interpreters that are running a call or are leased
    calls: int  # calls that have ended
    errors: int  # calls that failed, including timeouts and cancellations
    timeouts: int  # calls whose deadline passed
    cancellations: int  # calls that were cancelled
    rejections: int  # calls that a full queue refused; they count nowhere else
    batches: int  # batches that have run
    graph_calls: int  # calls of modules under cuda_graphs
    graph_replays: int  # those of them that replayed a graph
    busy_seconds: list[float]  # the time that each interpreter has been busy
    latency_sum: float  # the total latency of all calls
    latency_buckets: list[tuple[float, int]]  # each bound, and how many calls took no longer
    latency_p50: float  # the median, estimated from the buckets
    latency_p99: float  # the 99th percentile, likewise
    replacements: int  # interpreters that were replaced because they were stuck or killed
    kept_interpreters: int  # interpreters that have left, but could not be unloaded
    failure: str | None  # why the process should be restarted, or None if it is healthy


@dataclass(frozen=True)
class Histogram:
    """A cumulative histogram, as in Prometheus."""

    count: int  # the number of values
    sum: float  # the sum of the values
    buckets: list[tuple[float, int]]  # a bound, and how many values are no greater
    p50: float  # the median, estimated from the buckets
    p99: float  # the 99th percentile, likewise


@dataclass(frozen=True)
class ObjectStats:
    """Statistics of one object's calls that have ended."""

    calls: int  # all calls that have ended
    failed: int  # those that raised, timed out or were cancelled
    wait_seconds: Histogram  # how long each call waited for an interpreter
    run_seconds: Histogram  # how long each call ran
    batch_sizes: Histogram  # the number of calls in each batch
