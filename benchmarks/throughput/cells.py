"""What the benchmark measures, and the figures that the pool should reach."""

import dataclasses
import statistics
from dataclasses import dataclass, field

OURS = "interpreters"
KINDS = [
    "threads",
    "free-threads",
    "processes",
    "spawned-pool",
    "forked-pool",
    OURS,
    "python-pool",
]


@dataclass(frozen=True)
class Cell:
    device: str
    model: str
    precision: str
    workers: int
    graphs: bool = False

    def __str__(self) -> str:
        mode = ", CUDA graphs" if self.graphs else ""
        return f"{self.device}, {self.model}, {self.precision}, {self.workers} workers{mode}"


@dataclass
class Samples:
    """One kind in one cell: for each turn in the first three, and for each start in the rest."""

    requests_per_second: list[float] = field(default_factory=list)
    p50_ms: list[float] = field(default_factory=list)
    p99_ms: list[float] = field(default_factory=list)
    start_up_seconds: list[float] = field(default_factory=list)
    host_mib: list[float] = field(default_factory=list)
    gpu_mib: list[float] = field(default_factory=list)

    def ratios(self, peer: "Samples", figure: str) -> list[float]:
        """Each of our figures over the peer's of the same turn."""
        pairs = zip(getattr(self, figure), getattr(peer, figure), strict=True)
        return [ours / theirs for ours, theirs in pairs]


Results = dict[Cell, dict[str, Samples]]


@dataclass(frozen=True)
class Target:
    cell: Cell
    figure: str
    peer: str
    bound: float

    @property
    def is_minimum(self) -> bool:
        return self.figure == "requests_per_second"

    def is_met(self, ratios: list[float]) -> bool:
        ratio = statistics.median(ratios)
        return ratio >= self.bound if self.is_minimum else ratio <= self.bound


_CPU = Cell("cpu", "small", "float32", 16)
_GPU = Cell("cuda", "small", "float32", 16)
_GPU_BERT = Cell("cuda", "bert", "float16", 16)
TARGETS = [
    Target(dataclasses.replace(_GPU, precision="float16"), "requests_per_second", "processes", 2.0),
    Target(_GPU_BERT, "requests_per_second", "processes", 2.0),
    Target(_GPU, "requests_per_second", "processes", 3.0),
    Target(_GPU_BERT, "gpu_mib", "processes", 0.25),
    Target(_CPU, "requests_per_second", "processes", 0.97),
    Target(dataclasses.replace(_CPU, workers=2), "requests_per_second", "free-threads", 1.15),
    Target(_CPU, "start_up_seconds", "processes", 1.3),
    Target(_GPU, "start_up_seconds", "processes", 1.3),
]
