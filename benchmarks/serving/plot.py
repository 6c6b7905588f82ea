"""Draws p99 against throughput."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.serving.results import HOSTS, P99_LIMIT_MS, PEERS, Cell, Point


def _unbeaten(points: list[Point]) -> list[Point]:
    """Those that no other setting beats in both rate and p99."""
    kept: list[Point] = []
    for point in sorted(points, key=lambda each: each.p99_ms):
        if not kept or point.rate > kept[-1].rate:
            kept.append(point)
    return kept


def draw(cells: list[Cell], path: Path) -> None:
    jobs = list(dict.fromkeys(cell.job for cell in cells))
    figure, lines = Figure((10, 3.4), layout="constrained"), {}
    panels = dict(zip(jobs, figure.subplots(1, len(jobs), squeeze=False)[0], strict=True))
    for cell in cells:
        points, style = _unbeaten(cell.sweep), ".--" if cell.host in PEERS else "o-"
        (lines[cell.host],) = panels[cell.job].plot(
            [each.rate for each in points],
            [each.p99_ms for each in points],
            style,
            color=f"C{HOSTS.index(cell.host)}",
        )
    for job, axes in panels.items():
        axes.axhline(P99_LIMIT_MS, color="grey", linewidth=0.5)
        axes.set(title=job, xlabel="requests/s", ylabel="p99 ms", xlim=(0, None), ylim=(0, None))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
