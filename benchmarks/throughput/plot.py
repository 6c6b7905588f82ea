"""Draws throughput against the number of workers."""

import math
import statistics
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.throughput.cells import KINDS, OURS, Cell, Results

_LABELS = {OURS: "our pool, C++ host", "python-pool": "our pool, Python host"}


def draw(results: Results, path: Path) -> None:
    """One panel for each device, model and precision."""
    panels: dict[str, list[Cell]] = {}
    for cell in sorted(results, key=lambda cell: cell.workers):
        panels.setdefault(str(cell).replace(f", {cell.workers} workers", ""), []).append(cell)
    columns, rows = min(len(panels), 3), math.ceil(len(panels) / 3)
    figure = Figure((10, 0.4 + 3 * rows), layout="constrained")
    lines = {}
    for place, (title, cells) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        for index, kind in enumerate(KINDS):
            points = [
                (cell.workers, statistics.median(results[cell][kind].requests_per_second))
                for cell in cells
                if kind in results[cell]
            ]
            if points:
                style = "o-" if kind in _LABELS else ".--"
                (lines[_LABELS.get(kind, kind)],) = axes.plot(
                    *zip(*points, strict=True), style, color=f"C{index}"
                )
        axes.set_title(title, fontsize="medium")
        axes.set(xlabel="workers", ylabel="requests/s", ylim=(0, None))
        axes.set_xticks([cell.workers for cell in cells])
    figure.legend(
        lines.values(), lines, loc="outside lower center", ncols=len(lines), fontsize="small"
    )
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
