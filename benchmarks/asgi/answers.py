"""Compares a server's answers with those of the model run alone."""

import itertools
import json
import math
import statistics
from collections.abc import Iterable
from pathlib import Path

# Of the usual distance between two requests' answers. Another caller's answer is well beyond it.
LARGEST_ERROR = 0.25


def _distance(first: list[float], second: list[float]) -> float:
    distances = [abs(a - b) for a, b in zip(first, second, strict=False)]
    return math.inf if math.isnan(sum(distances)) else max(distances)


class Job:
    """What models.py has written for it."""

    def __init__(self, folder: Path, name: str) -> None:
        self._expected: list[list[float]] = json.loads((folder / f"{name}.json").read_text())
        count = len(self._expected)
        self.bodies = [(folder / f"{name}.{number}.body").read_bytes() for number in range(count)]
        neighbours = itertools.pairwise(self._expected)
        self._usual_distance = statistics.median(itertools.starmap(_distance, neighbours))

    def error_of(self, answers: Iterable[tuple[int, bytes]]) -> float:
        """The largest, as a share of the usual distance between two requests' answers."""
        largest = 0.0
        for index, text in answers:
            found, expected = json.loads(text), self._expected[index]
            is_whole = len(found) == len(expected) and None not in found
            largest = max(largest, _distance(found, expected) if is_whole else math.inf)
        return largest / self._usual_distance
