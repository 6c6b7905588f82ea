"""What the benchmark measures, and its table."""

import dataclasses
from dataclasses import dataclass
from typing import Any

OURS, OURS_FROM_CPP = "interpreters", "interpreters-cpp"
UNDER_MPS = "processes-mps"
PEERS = ("threads", "processes", UNDER_MPS, "compiled")
HOSTS = (OURS, OURS_FROM_CPP, *PEERS)
P99_LIMIT_MS = 50


@dataclass
class Point:
    workers: int
    max_batch: int
    under_way: int
    rate: float
    p99_ms: float

    def __str__(self) -> str:
        settings = f"{self.workers} workers, max_batch {self.max_batch}, {self.under_way} under way"
        return f"{settings}: {self.rate:.0f}/s, p99 {self.p99_ms:.0f} ms"


@dataclass
class Cell:
    """One job under one host."""

    job: str
    host: str
    sweep: list[Point]
    # The best of the sweep's settings, measured again for longer.
    best: Point
    # With all the workers that the sweep tried.
    gpu_mib: float | None
    replay_share: float | None
    # The largest, as a share of the range of the answers.
    error: float

    @property
    def peak(self) -> float:
        """With no limit on p99."""
        return max(each.rate for each in (*self.sweep, self.best))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Cell":
        sweep = [Point(**each) for each in fields["sweep"]]
        return dataclasses.replace(cls(**fields), sweep=sweep, best=Point(**fields["best"]))

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def ranked(points: list[Point]) -> list[Point]:
    """The quickest come first, but all within the limit before any that is over it."""
    return sorted(points, key=lambda each: (each.p99_ms > P99_LIMIT_MS, -each.rate))


def table(cells: list[Cell]) -> str:
    columns = "job,host,requests/s,p99 ms,workers,max_batch,under way,peak/s,GPU MiB,replayed,error"
    rows = [columns.split(","), ["---"] * len(columns.split(","))]
    for cell in cells:
        best, most_workers = cell.best, max(each.workers for each in cell.sweep)
        rows.append(
            [
                *(cell.job, cell.host, f"{best.rate:,.0f}", f"{best.p99_ms:.0f}"),
                *(f"{best.workers} of {most_workers}", f"{best.max_batch}", f"{best.under_way}"),
                f"{cell.peak:,.0f}",
                "" if cell.gpu_mib is None else f"{cell.gpu_mib:,.0f}",
                "" if cell.replay_share is None else f"{cell.replay_share:.1%}",
                f"{cell.error:.1%}",
            ]
        )
    lines = [f"| {' | '.join(row)} |" for row in rows]
    for ours in (cell for cell in cells if cell.host not in PEERS):
        if peers := [cell for cell in cells if cell.job == ours.job and cell.host in PEERS]:
            best = ranked([each.best for each in peers])[0]
            peer = next(each for each in peers if each.best is best)
            ratio = ours.best.rate / best.rate
            line = f"{ours.job}: {ours.host} serve {ratio:.2f} times as many as {peer.host}"
            lines += ["", line, f"Peak: {ours.peak / max(each.peak for each in peers):.2f} times"]
    return "\n".join(lines)
