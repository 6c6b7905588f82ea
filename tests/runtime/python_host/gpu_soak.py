"""Opens and closes pools with real models on a GPU, while another pool serves and captures graphs.

It measures the whole GPU's memory, so nothing else may use the GPU meanwhile.
"""

import argparse
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
import torch_deploy

MOST_MIB_LEFT = 1
TOKENS = torch.arange(1000, 1064).view(2, 32)


def load(kind):
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind)
    return transformers.AutoModel.from_config(config).eval().requires_grad_(False).cuda()


def arguments_for(kind):
    pixels = torch.linspace(0, 1, 3 * 64 * 64).view(1, 3, 64, 64)
    return (pixels if kind == "resnet" else TOKENS).cuda()


class Service:
    """A thread of its own runs the model, and still holds it when the interpreter ends."""

    def __init__(self, kind):
        self.kind, self.model, has_run = kind, load(kind), threading.Event()
        threading.Thread(target=self._run_and_wait, args=(has_run,), daemon=True).start()
        has_run.wait()

    def _run_and_wait(self, has_run):
        self()
        has_run.set()
        threading.Event().wait()

    def __call__(self):
        return self.model(arguments_for(self.kind)).last_hidden_state


def check(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0.01 * wanted.abs().max().item())


def use_a_pool(kind, wanted):
    with torch_deploy.Pool(1, devices="cuda") as pool:
        model = pool.replicate(Service, (kind,), share="parameters", cuda_graphs=True)
        answers = [model() for _ in range(3)]
    assert pool.stats().kept_interpreters == 0
    for answer in answers:  # They have outlived their interpreter.
        check(answer, wanted)


def serve(model, wanted, is_done):
    while not is_done.wait(0.01):
        check(model(), wanted)


def usage():
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    with open("/proc/self/status") as status:
        host_kib = int(status.read().partition("VmRSS:")[2].split()[0])
    counts = {name: len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task")}
    return {"GPU MiB": (total - free) / 2**20, "host MiB": host_kib / 1024, **counts}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=int, default=50)
    parser.add_argument("--at-once", type=int, default=10)
    options = parser.parse_args()
    kinds = ["distilbert", "resnet"]
    wanted = {kind: load(kind)(arguments_for(kind)).last_hidden_state for kind in kinds}
    is_done, measured = threading.Event(), []
    with torch_deploy.Pool(1) as steady, ThreadPoolExecutor(options.at_once + 1) as threads:
        model = steady.replicate(Service, (kinds[0],), share="parameters", cuda_graphs=True)
        # The first round loads the shared libraries' kernels, which stay.
        for count in (options.at_once, options.pools):
            is_done.clear()
            serving = threads.submit(serve, model, wanted[kinds[0]], is_done)
            try:
                chosen = [kinds[at % 2] for at in range(count)]
                list(threads.map(use_a_pool, chosen, map(wanted.get, chosen)))
            finally:
                is_done.set()
            serving.result()
            measured.append(usage())
            print(measured[-1], flush=True)
    left = {
        name: (measured[1][name] - value) / options.pools for name, value in measured[0].items()
    }
    print("Each interpreter has left", left)
    assert left["GPU MiB"] <= MOST_MIB_LEFT


if __name__ == "__main__":
    main()
