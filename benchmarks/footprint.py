"""What an added interpreter with torch and numpy costs: memory, and processor time to load.

Interpreters are added one at a time. Memory is the growth of the process's anonymous pages and of
the machine's shared memory, which holds the memfds, so run it on an idle machine.
"""

import argparse
import os
import statistics
import time

import torch_deploy

from benchmarks import memory

WORK = (
    "import numpy, torch; (torch.from_numpy(numpy.ones((8, 8))) @ torch.ones(8, 8).double()).sum()"
)


def used_mib() -> float:
    return memory.anonymous_mib(os.getpid()) + memory.shared_mib()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interpreters", type=int, default=8)
    parser.add_argument("--save-memory", action="store_true", help="sets that option of the pools")
    options = parser.parse_args()

    pools, costs = [], []
    # The first also loads what all of them share, and is left out.
    for _ in range(1 + options.interpreters):
        mib, seconds = used_mib(), time.process_time()
        pools.append(torch_deploy.Pool(devices="cpu", save_memory=options.save_memory))
        with pools[-1].acquire() as python:
            python.exec(WORK)
        costs.append((used_mib() - mib, time.process_time() - seconds))

    print("| added interpreters | MiB each | processor seconds each |\n|---|---|---|")
    for first in range(1, len(costs), 4):
        group = costs[first : first + 4]
        mib, seconds = map(statistics.median, zip(*group, strict=True))
        print(f"| {first} to {first + len(group) - 1} | {mib:.1f} | {seconds:.2f} |")


if __name__ == "__main__":
    main()
