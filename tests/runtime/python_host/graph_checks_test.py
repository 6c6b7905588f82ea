"""A replay gives what the eager call gives."""

import contextlib

import pytest
import torch
import torch_deploy
from torch.testing import assert_close

from tests.runtime.python_host import graph_checks_code as code

REPLAYED = {"strides", "dropout", "nan", "buffer"}


@contextlib.contextmanager
def replaying(pool, factory, *args, replays=True):
    """Gives the replica of one interpreter, and checks whether any call has replayed."""
    before = pool.stats().graph_replays
    model = pool.replicate(factory, args, share="parameters", cuda_graphs=True)
    with model, pool.acquire_at(1) as python:
        yield python.local(model)
    assert (pool.stats().graph_replays > before) == replays


@pytest.mark.parametrize("kind", [*code.FORWARDS, "buffer", "parameter"])
def test_results_arguments_and_state_end_up_as_they_do_eagerly(shared_pool, kind):
    with replaying(shared_pool, code.Caller, kind, replays=kind in REPLAYED) as caller:
        assert_close(caller(), code.Caller(kind)(), equal_nan=True)


def test_a_number_that_is_drawn_on_the_cpu_is_not_frozen(shared_pool):
    with replaying(shared_pool, code.with_pythons_random, replays=False) as model:
        assert len({model(torch.ones(1, device="cuda")).item() for _ in range(6)}) == 6


@pytest.mark.parametrize("kind", ["sum", "product", "copy"])
def test_a_graph_keeps_what_a_cache_has_dropped(shared_pool, kind):
    plain = code.with_cache(kind)
    with replaying(shared_pool, code.with_cache, kind) as model:
        for size in (512, 512, 512, 504, 496, 488, 480, 472, 512):
            x = torch.ones(size, size, device="cuda", dtype=torch.bfloat16)
            assert_close(model(x), plain(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_a_change_that_the_state_does_not_show_fails_a_call_by_name(shared_pool, dtype):
    x = torch.ones(4, device="cuda")
    with replaying(shared_pool, code.with_hidden_factor, dtype) as model:
        assert [model(x)[0].item() for _ in range(250)] == [1] * 250
        model.attr("set_hidden_factor")(2)
        with pytest.raises(RuntimeError, match="A CUDA graph of Function no longer gives"):
            for _ in range(101):
                model(x)
        assert [model(x)[0].item() for _ in range(4)] == [2] * 4


@pytest.mark.parametrize("how", ["strides", "shape", "offset"])
def test_a_replay_follows_a_tensor_that_has_changed_its_form(shared_pool, how):
    x, plain = torch.ones(4, 4, device="cuda"), code.Projection()
    with replaying(shared_pool, code.Projection) as model:
        for step in range(6):
            if step == 3:
                model.attr("change")(how)
                plain.change(how)
            assert_close(model(x), plain(x))


def test_replays_on_two_streams_keep_apart(shared_pool):
    with replaying(shared_pool, code.OnTwoStreams) as caller:
        assert caller() == list(range(12))


def test_a_capture_does_not_disturb_the_interpreters_other_threads(shared_pool):
    x = torch.ones(4, device="cuda")
    with replaying(shared_pool, code.BesideAThread) as caller:
        assert_close(caller(x), (x + 1, None))


@pytest.mark.parametrize("kind", ["dinov3_vit", "dinov2", "resnet", "convnext"])
def test_a_stock_model_is_right_at_each_of_many_image_sizes(shared_pool, kind):
    plain, sizes = code.vision_model(kind), [(h, w) for h in range(2, 8) for w in range(2, 8)]
    with replaying(shared_pool, code.vision_model, kind) as model, torch.no_grad():
        for height, width in [(4, 4), (4, 4), *sizes, (4, 4)]:
            image = torch.randn(1, 3, 16 * height, 16 * width, device="cuda")
            assert_close(dict(model(image)), dict(plain(image)), atol=1e-3, rtol=1e-3)


# Padding changes the answers of the last three, whose buckets must therefore be refused.
@pytest.mark.parametrize("kind", ["bert", "gpt2", "llama", "mpnet", "convbert", "fnet", "funnel"])
def test_a_stock_model_answers_in_buckets_as_for_each_call_alone(shared_pool, kind):
    plain, fill = code.text_model(kind), {"input_ids": 0, "attention_mask": 0}
    with shared_pool.replicate(code.text_model, (kind,), cuda_graphs=True) as model:
        batched = model.batched(4, pad=torch_deploy.Pad(fill, trim=["last_hidden_state"]))
        tokens = [torch.randint(3, 99, (1, n), device="cuda") for n in [40, *range(8, 40)] * 2]
        calls = [{"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in tokens]
        for call, future in zip(calls, [batched.submit(**call) for call in calls], strict=True):
            found, wanted = future.result()["last_hidden_state"], plain(**call).last_hidden_state
            assert_close(found, wanted, atol=1e-2, rtol=0)  # cuDNN convolves in TF32.
