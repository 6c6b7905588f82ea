"""What the benchmark measures, and its table."""

import statistics
from dataclasses import dataclass, field

OURS = "interpreters"
KINDS = ["threads", "free-threads", "processes", "spawned-pool", "forked-pool", OURS, "python-pool"]

# The heading and the decimal places of each figure.
_COLUMNS = {
    "requests_per_second": ("requests/s", 0),
    "p50_ms": ("p50 ms", 1),
    "p99_ms": ("p99 ms", 1),
    "start_up_seconds": ("start-up s", 1),
    "host_mib": ("host MiB", 0),
    "gpu_mib": ("GPU MiB", 0),
}


@dataclass
class Samples:
    """One kind's: for each turn in the first three, and for each start in the rest."""

    requests_per_second: list[float] = field(default_factory=list)
    p50_ms: list[float] = field(default_factory=list)
    p99_ms: list[float] = field(default_factory=list)
    start_up_seconds: list[float] = field(default_factory=list)
    host_mib: list[float] = field(default_factory=list)
    gpu_mib: list[float] = field(default_factory=list)

    def rates_over(self, peer: "Samples") -> list[float]:
        """Each of our rates over the peer's of the same turn."""
        pairs = zip(self.requests_per_second, peer.requests_per_second, strict=True)
        return [ours / theirs for ours, theirs in pairs]


def _spread(figures: list[float], places: int) -> str:
    median, low, high = (
        f"{figure:,.{places}f}"
        for figure in (statistics.median(figures), min(figures), max(figures))
    )
    return median if low == high else f"{median} ({low} to {high})"


def table(kinds: dict[str, Samples], device: str) -> str:
    figures = [figure for figure in _COLUMNS if figure != "gpu_mib" or device == "cuda"]
    headings = ["", "over processes", *(_COLUMNS[each][0] for each in figures)]
    rows, peer = [headings, ["---"] * len(headings)], kinds.get("processes")
    for kind, samples in kinds.items():
        spreads = [_spread(getattr(samples, figure), _COLUMNS[figure][1]) for figure in figures]
        rows.append([kind, _spread(samples.rates_over(peer), 2) if peer else "", *spreads])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
