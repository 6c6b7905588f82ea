"""One turn of load on a host, and what its answers come to."""

import itertools
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

Submit = Callable[[Any], Future[list[float]]]
# A request's index, its answer, and the seconds into the turn at which it was sent and answered.
Answer = tuple[int, float, float, float]
# Of the range of a job's answers, which is narrow with random weights.
TOLERANCE = 0.05


def in_rotation(requests: list[Any]) -> Iterator[tuple[int, Any]]:
    return itertools.cycle(enumerate(requests))


def closed_loop(
    submit: Submit, requests: Iterator[tuple[int, Any]], under_way: int, seconds: float
) -> list[Answer]:
    """Each answer within `seconds` makes way for the next request."""
    done: queue.SimpleQueue[Any] = queue.SimpleQueue()
    answers: list[Answer] = []
    start = time.perf_counter()

    def send() -> None:
        (index, request), sent = next(requests), time.perf_counter() - start
        submit(request).add_done_callback(lambda future: done.put((index, sent, future)))

    for _ in range(under_way):
        send()
    while under_way:
        index, sent, future = done.get(timeout=120)
        answers.append((index, future.result()[0], sent, now := time.perf_counter() - start))
        if now < seconds:
            send()
        else:
            under_way -= 1
    return answers


def rate_and_p99(answers: list[Answer], start: float, end: float) -> tuple[float, float]:
    """From the last answer before `start` to the first after `end`. p99 is in ms."""
    times = [answered for *_, answered in answers]
    first = max((each for each in times if each < start), default=start)
    last = min(each for each in times if each >= end)
    latencies = sorted(
        answered - sent for *_, sent, answered in answers if first < answered <= last
    )
    return len(latencies) / (last - first), 1e3 * latencies[len(latencies) * 99 // 100]


def largest_error(answers: list[Answer], expected: list[float]) -> float:
    spread = max(expected) - min(expected)
    errors = [abs(answer - expected[index]) / spread for index, answer, *_ in answers]
    for (index, answer, *_), error in zip(answers, errors, strict=True):
        if not error <= TOLERANCE:
            raise AssertionError(f"Request {index} got {answer}, and {expected[index]} alone.")
    return max(errors)
