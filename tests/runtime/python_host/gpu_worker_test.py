"""GPU work is ordered in an interpreter as it is in a worker process."""

import concurrent.futures
import multiprocessing

import pytest
import torch_deploy

from tests.runtime.cpp_host import gpu_code
from tests.runtime.python_host.gpu_worker_programs import PROGRAMS, in_thread


@pytest.fixture(scope="module")
def process():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as opened:
        yield opened


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_what_it_gives_in_a_process(program, process, shared_pool):
    if "cupy" in program.__name__:
        pytest.importorskip("cupy")
    expected = process.submit(program)
    # Twice, since the first launch of a kernel waits for the device.
    for _ in range(2):
        assert shared_pool.lookup(program).call_all() == [expected.result()] * 2


def test_an_interpreter_and_its_threads_do_not_wait_for_another(shared_pool):
    read, tensor = shared_pool.lookup(in_thread), torch_deploy.lend(gpu_code.late_full(1))
    # These load the kernels.
    read.call_all(gpu_code.sum_of_ones)
    shared_pool.lookup(gpu_code.late_copy).call_all(tensor)
    shared_pool.lookup("torch:neg").call_all(tensor)
    with shared_pool.acquire_at(0) as busy, shared_pool.acquire_at(1) as other:
        busy.lookup("torch.cuda:_sleep")(10 * gpu_code.DELAY_CYCLES)
        assert other.local(read)(gpu_code.sum_of_ones) == 4
        assert other.lookup("torch:neg")(tensor).is_cuda
        assert not busy.lookup(f"{gpu_code.__name__}:is_idle")()
