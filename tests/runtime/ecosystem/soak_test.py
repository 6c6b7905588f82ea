"""soak.py, at a size that CI can afford."""

import os
import subprocess
import sys

NATIVE = ["numba_functions", "onnxruntime_session", "rust_tokenizers", "pandas_with_pyarrow"]


def soak(pools, workloads, **variables):
    command = [sys.executable, "-m", "tests.runtime.ecosystem.soak", "--pools", str(pools)]
    command += ["--per-pool", str(len(workloads)), "--workloads", *workloads]
    subprocess.run(command, env={**os.environ, **variables}, check=True)


def library(name):
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


def test_pools_come_and_go_beside_other_work():
    soak(5, [*NATIVE, "data_loader_workers"])


def test_address_sanitizer_finds_no_block_that_is_freed_twice_or_wrongly():
    # Its hook for exceptions needs the C++ runtime from the start. Python leaks on purpose.
    preloaded = f"{library('libasan.so')} {library('libstdc++.so')}"
    # Without DataLoader's workers: under the sanitizer, a forked child may hang.
    soak(1, NATIVE, LD_PRELOAD=preloaded, ASAN_OPTIONS="detect_leaks=0")
