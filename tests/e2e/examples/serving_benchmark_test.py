"""The serving benchmark's load checks each answer, under our pool and a peer. Nothing is timed."""

import pytest
import torch_deploy

from benchmarks.serving import load, peers, plot, results

REQUESTS = [1.0, 2.0, 3.0]


def test_our_pool_and_a_peers_front_serve_the_load():
    front = peers.Front([list] * 2, max_batch=4)
    with torch_deploy.Pool() as pool:
        batched = pool.lookup("builtins:list").batched(4)
        for submit in front.submit, lambda request: batched.submit([request]):
            answers = load.closed_loop(submit, load.in_rotation(REQUESTS), 6, 0.05)
            assert load.largest_error(answers, REQUESTS) == 0
            rate, p99_ms = load.rate_and_p99(answers, 0.01, 0.05)
            assert rate > 0 and p99_ms > 0
    front.close()


@pytest.mark.parametrize("wrong", [2.2, float("nan")])
def test_a_wrong_answer_is_noticed(wrong):
    front = peers.Front([lambda batch: [wrong if x == 2 else x for x in batch]], max_batch=4)
    answers = load.closed_loop(front.submit, load.in_rotation(REQUESTS), 3, 0.05)
    with pytest.raises(AssertionError, match="Request 1 got"):
        load.largest_error(answers, REQUESTS)


def test_the_rate_leaves_out_the_start_and_the_drain():
    answers = [(0, 1.0, answered - 0.5, answered) for answered in (0.5, 0.75, 1.25, 2.25, 2.5)]
    assert load.rate_and_p99(answers, 1, 2) == (2 / 1.5, 500)


def test_the_ratio_is_to_the_quickest_peer_within_the_limit(tmp_path):
    def cell(host, rate, p99_ms):
        point = results.Point(2, 4, 8, rate, p99_ms)
        made = results.Cell("classify", host, [point], point, None, None, 0)
        return results.Cell.from_json(made.to_json())

    cells = [cell("interpreters", 300, 9), cell("threads", 200, 49), cell("processes", 400, 51)]
    cells += cell("compiled", 100, 5), cell("interpreters-cpp", 500, 9)
    assert results.table(cells).endswith(
        "classify: interpreters serve 1.50 times as many as threads\nPeak: 0.75 times\n\n"
        "classify: interpreters-cpp serve 2.50 times as many as threads\nPeak: 1.25 times"
    )
    plot.draw(cells, tmp_path / "plot.svg")
    assert "processes" in (tmp_path / "plot.svg").read_text()
