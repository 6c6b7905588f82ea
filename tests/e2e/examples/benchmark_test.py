"""The throughput benchmark runs, and so has checked every kind's answers. Nothing is timed."""

import subprocess

import numpy
import pytest

from benchmarks.throughput import peer, results


def test_reports_every_kind():
    options = "--workers=1", "--seconds=0.1", "--rounds=1", "--turns=1"
    table = subprocess.check_output(["benchmarks/throughput/throughput", *options], text=True)
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    assert [row[0] for row in rows] == [kind for kind in results.KINDS if kind != "free-threads"]
    assert all(int(row[2].replace(",", "")) > 0 for row in rows)


@pytest.mark.parametrize("wrong", [0.2, float("nan")])
def test_a_wrong_answer_is_noticed(tmp_path, wrong):
    numpy.zeros(2, numpy.float32).tofile(tmp_path / "expected")
    case = peer.Case(str(tmp_path), "cpu", 1, 0.1)
    case.check(numpy.array([0.05, 0]))
    with pytest.raises(AssertionError):
        case.check(numpy.array([0, wrong]))
