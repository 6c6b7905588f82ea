"""Prints, as JSON, the best CPU seconds of some kernels of the torch_scatter in a folder."""

import importlib
import json
import sys
import time
import timeit

import torch

ROWS, COLUMNS, GROUPS = 100_000, 32, 2_000


def main() -> None:
    sys.path.insert(0, sys.argv[1])
    ops = importlib.import_module("torch_scatter")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    source = torch.randn(ROWS, COLUMNS)
    index = torch.randint(GROUPS, (ROWS,)).sort().values
    pointers = torch.searchsorted(index, torch.arange(GROUPS + 1))
    kernels = {
        "scatter_max": lambda: ops.scatter_max(source, index, dim=0),
        "segment_sum_coo": lambda: ops.segment_sum_coo(source, index),
        "segment_max_csr": lambda: ops.segment_max_csr(source, pointers),
    }
    best = {
        name: min(timeit.repeat(kernel, timer=time.process_time, number=1, repeat=30))
        for name, kernel in kernels.items()
    }
    print(json.dumps(best))


if __name__ == "__main__":
    main()
