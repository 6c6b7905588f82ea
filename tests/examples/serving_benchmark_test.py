"""The serving benchmark's load checks each answer, under our pool and a peer. Nothing is timed."""

import pytest
import torch_deploy

from benchmarks.serving import peers, plot, results
from benchmarks.serving.cell import Load

REQUESTS = [1.0, 2.0, 3.0]


def test_our_pool_and_a_peers_front_serve_the_load():
    front = peers.Front([list] * 2, max_batch=4)
    with torch_deploy.Pool() as pool:
        batched = pool.lookup("builtins:list").batched(4)
        for submit in front.submit, lambda request: batched.submit([request]):
            rate, p99_ms = Load(REQUESTS, REQUESTS).run(submit, 6, 0.05)
            assert rate > 0 and p99_ms > 0
    front.close()


@pytest.mark.parametrize("wrong", [2.2, float("nan")])
def test_a_wrong_answer_is_noticed(wrong):
    front = peers.Front([lambda batch: [wrong if x == 2 else x for x in batch]], max_batch=4)
    with pytest.raises(AssertionError, match="Request 1 got"):
        Load(REQUESTS, REQUESTS).run(front.submit, 3, 0.05)


def test_the_ratio_is_to_the_quickest_peer_within_the_limit(tmp_path):
    def cell(host, rate, p99_ms):
        point = results.Point(2, 4, 8, rate, p99_ms)
        made = results.Cell("classify", host, [point], point, None, None, 0)
        return results.Cell.from_json(made.to_json())

    cells = [cell("interpreters", 300, 9), cell("threads", 200, 49), cell("processes", 400, 51)]
    cells.append(cell("compiled", 100, 5))
    assert results.table(cells).endswith("classify: 1.50 times threads")
    plot.draw(cells, tmp_path / "plot.svg")
    assert "processes" in (tmp_path / "plot.svg").read_text()
