"""What a pool reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LogRecord:
    """A record of an interpreter's logging module."""

    interpreter: int
    level: int
    logger: str
    message: str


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
    busy_seconds: list[float]  # for each interpreter
    latency_sum: float
    latency_buckets: list[tuple[float, int]]  # a bound, and the calls that took no longer
    latency_p50: float
    latency_p99: float
