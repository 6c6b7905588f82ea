"""Draws throughput against the number of workers."""

import dataclasses
import statistics
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.throughput.cells import KINDS, OURS, Cell, Results

_LABELS = {OURS: "our pool, C++ host", "python-pool": "our pool, Python host"}


def draw(results: Results, path: Path) -> None:
    """One panel for each device, model and precision, and a row of panels for each device."""
    rows: dict[str, dict[Cell, list[Cell]]] = {}
    for cell in results:
        panels = rows.setdefault(cell.device, {})
        panels.setdefault(dataclasses.replace(cell, workers=0), []).append(cell)
    columns = max(map(len, rows.values()))
    figure = Figure((max(6, 3.4 * columns), 0.6 + 2.6 * len(rows)), layout="constrained")
    lines = {}
    for row, panels in enumerate(rows.values()):
        for column, (panel, cells) in enumerate(panels.items()):
            axes = figure.add_subplot(len(rows), columns, row * columns + column + 1)
            cells.sort(key=lambda cell: cell.workers)
            for index, kind in enumerate(KINDS):
                points = [
                    (cell.workers, statistics.median(results[cell][kind].requests_per_second))
                    for cell in cells
                    if kind in results[cell]
                ]
                if points:
                    style = {"linewidth": 2.5} if kind in _LABELS else {"linestyle": "--"}
                    (lines[_LABELS.get(kind, kind)],) = axes.plot(
                        *zip(*points, strict=True), marker=".", color=f"C{index}", **style
                    )
            axes.set_title(str(panel).replace(", 0 workers", ""), fontsize="medium")
            axes.set(xlabel="workers", xticks=[cell.workers for cell in cells], ylim=(0, None))
            axes.set_ylabel("requests/s" if column == 0 else "")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=2 * columns)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
