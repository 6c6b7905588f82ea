"""The benchmark's results as Markdown tables, and as a file."""

import dataclasses
import json
import statistics
from collections.abc import Iterable
from pathlib import Path

from benchmarks.throughput.cells import OURS, TARGETS, Cell, Results, Samples

# The heading and the decimal places of each figure.
_COLUMNS = {
    "requests_per_second": ("requests/s", 0),
    "p50_ms": ("p50 ms", 1),
    "p99_ms": ("p99 ms", 1),
    "start_up_seconds": ("start-up s", 1),
    "host_mib": ("host MiB", 0),
    "gpu_mib": ("GPU MiB", 0),
}


def _spread(figures: list[float], places: int) -> str:
    median, low, high = (
        f"{figure:,.{places}f}"
        for figure in (statistics.median(figures), min(figures), max(figures))
    )
    return median if low == high else f"{median} ({low} to {high})"


def _print_table(title: str, headings: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n**{title}**\n")
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(row) + " |", flush=True)


def print_cell(cell: Cell, kinds: dict[str, Samples]) -> None:
    figures = [figure for figure in _COLUMNS if figure != "gpu_mib" or cell.device == "cuda"]
    rows = []
    for kind, samples in kinds.items():
        peer = kinds.get("processes")
        ratio = _spread(samples.ratios(peer, "requests_per_second"), 2) if peer else ""
        spreads = [_spread(getattr(samples, figure), _COLUMNS[figure][1]) for figure in figures]
        rows.append([kind, ratio, *spreads])
    _print_table(str(cell), ["", "over processes", *(_COLUMNS[each][0] for each in figures)], rows)


def print_targets(results: Results) -> None:
    rows = []
    for target in TARGETS:
        kinds = results.get(target.cell, {})
        if OURS in kinds and target.peer in kinds:
            ratios = kinds[OURS].ratios(kinds[target.peer], target.figure)
            what = f"{_COLUMNS[target.figure][0]} over {target.peer}"
            bound = f"{target.bound} or {'more' if target.is_minimum else 'less'}"
            verdict = "met" if target.is_met(ratios) else "MISSED"
            rows.append([str(target.cell), what, _spread(ratios, 2), bound, verdict])
    if rows:
        _print_table("Targets", ["cell", "figure", "ratio", "target", ""], rows)


def save(results: Results, path: Path) -> None:
    records = [
        {"cell": dataclasses.asdict(cell), "kind": kind, "samples": dataclasses.asdict(samples)}
        for cell, kinds in results.items()
        for kind, samples in kinds.items()
    ]
    path.write_text(json.dumps(records))


def load(path: Path) -> Results:
    results: Results = {}
    for record in json.loads(path.read_bytes()):
        results.setdefault(Cell(**record["cell"]), {})[record["kind"]] = Samples(
            **record["samples"]
        )
    return results
