"""The throughput benchmark runs, and so has checked every kind's answers. Nothing is timed."""

import json
import subprocess

import numpy
import pytest

from benchmarks.throughput import cells, peer

CELL = ["--models=small", "--precisions=float32", "--workers=1", "--seconds=0.1"]


def run(*options):
    return subprocess.check_output(["benchmarks/throughput/throughput", *options], text=True)


def test_reports_saves_and_draws_every_kind(tmp_path):
    table = run(*CELL, f"--save={tmp_path}/saved.json")
    kinds = [kind for kind in cells.KINDS if kind != "free-threads"]
    assert [line.split("|")[1].strip() for line in table.splitlines()[-len(kinds) :]] == kinds
    for record in json.loads((tmp_path / "saved.json").read_text()):
        assert record["samples"]["requests_per_second"][0] > 0
    assert run(f"--load={tmp_path}/saved.json", f"--plot={tmp_path}/plot.svg") == table
    assert "forked-pool" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize("wrong", [0.2, float("nan")])
def test_a_wrong_answer_is_noticed(tmp_path, wrong):
    numpy.zeros(2, numpy.float32).tofile(tmp_path / "expected")
    case = peer.Case(str(tmp_path), "small", "cpu", False, 1, 0.1)
    case.check(numpy.array([0.05, 0]))
    with pytest.raises(AssertionError):
        case.check(numpy.array([0, wrong]))
