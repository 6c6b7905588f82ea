"""The throughput benchmark runs, and so has checked every kind's answers. Nothing is timed."""

import subprocess


def test_reports_every_kind():
    options = ["--workers=1", "--rounds=1", "--seconds=0.2"]
    table = subprocess.check_output(["benchmarks/throughput", *options], text=True)
    kinds = [line.split("|")[1].strip() for line in table.splitlines()[-4:]]
    assert kinds == ["threads", "processes", "interpreters", "python-pool"]
