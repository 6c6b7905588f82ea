"""The doctor's findings on torch and the GPUs. Run as a program, it prints Torch as JSON."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import TypedDict

from doctor_findings import FLAG, Build, Finding

DRIVER_FILES = {"cuda": ["/dev/nvidiactl", "/dev/dxg"], "rocm": ["/dev/kfd"]}
HIDING_VARIABLES = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]


class Gpu(TypedDict):
    architecture: str
    memory: int
    name: str


class Torch(TypedDict):
    accelerator: str
    architectures: list[str]
    folder: str
    gpu_error: str
    gpus: list[Gpu]
    runtime: str
    version: str


def describe_torch() -> Torch:
    import torch

    accelerator = "rocm" if torch.version.hip else "cuda" if torch.version.cuda else "cpu"
    gpus, error = [], ""
    try:
        if accelerator != "cpu":
            torch.cuda.init()
        for gpu in map(torch.cuda.get_device_properties, range(torch.cuda.device_count())):
            name = gpu.gcnArchName if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"
            gpus.append(Gpu(architecture=name, memory=gpu.total_memory, name=gpu.name))
    except RuntimeError as failure:
        error = str(failure).partition("\n")[0]
    return Torch(
        accelerator=accelerator,
        architectures=torch.cuda.get_arch_list() if gpus else [],
        folder=os.path.dirname(os.path.realpath(torch.__file__)),
        gpu_error=error,
        gpus=gpus,
        runtime=torch.version.hip or torch.version.cuda or "",
        version=str(torch.__version__),
    )


def runs_on(gpu: str, target: str) -> bool:
    """Whether code for a target, such as sm_80, compute_90 or gfx90a:xnack+, runs on a GPU."""
    code = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", target)
    if not code or not gpu.startswith("sm_"):
        return set(target.split(":")) <= set(gpu.split(":"))
    has, wants = int(gpu.removeprefix("sm_")), int(code[2])
    if code[3] == "a":
        return has == wants
    return has >= wants and (has // 10 == wants // 10 or (code[1], code[3]) == ("compute", ""))


def _why_no_gpu(torch: Torch, drivers: list[str]) -> str:
    if torch["accelerator"] not in drivers:
        return (
            f"There is no {DRIVER_FILES[torch['accelerator']][0]}, so this machine has no GPU"
            " driver, or this container was not given the GPU. Building works without one. To run"
            " on a GPU, install its driver or pass the device in."
        )
    for name in HIDING_VARIABLES:
        if name in os.environ:
            return f"{name} is {os.environ[name]!r}, which may hide the GPUs. Unset or correct it."
    return (
        f"torch says: {torch['gpu_error']}\nInstall a driver that supports version"
        f" {torch['runtime']} of the runtime, or use a torch that is built for this driver."
    )


def _gpu_problem(build: Build, torch: Torch, gpu: str) -> str:
    if not any(runs_on(gpu, target) for target in torch["architectures"]):
        has = ", ".join(torch["architectures"])
        return f"This torch has code for {has} only. Use a torch that is built for {gpu}."
    copts = " ".join(build["toolkit"]["copts"]) if build["toolkit"] else ""
    targets = re.findall(r"(?:,code|--offload-arch)=(\S+)", copts)
    if targets and not any(runs_on(gpu, target) for target in targets):
        flag = torch["accelerator"] + "_archs"
        return (
            f"{flag} is {build['flags'][flag]}, so extensions would have no code for it."
            f" Add {gpu.partition(':')[0]} to {FLAG}{flag}."
        )
    return ""


def gpu_findings(build: Build, torch: Torch | None, drivers: list[str]) -> Iterator[Finding]:
    """`drivers` are the accelerators whose driver this machine has."""
    if torch and torch["gpus"]:
        for index, gpu in enumerate(torch["gpus"]):
            text = f"{gpu['name']}, {gpu['architecture']}, {gpu['memory'] / 2**30:.0f} GiB"
            yield Finding(f"GPU {index}", text, _gpu_problem(build, torch, gpu["architecture"]))
    elif torch and torch["accelerator"] == build["flags"]["accelerator"] != "cpu":
        yield Finding("GPU", "none that torch sees", _why_no_gpu(torch, drivers))
    elif drivers:
        advice = f"it needs {FLAG}accelerator={drivers[0]} and a torch for that"
        yield Finding("GPU", f"this machine has one, which is not in use: {advice}")
    else:
        yield Finding("GPU", "none on this machine")


def _examine_torch(build: Build) -> tuple[Finding, Torch | None]:
    accelerator = build["flags"]["accelerator"]
    if not build["has_torch"]:
        return Finding(
            "torch",
            "none",
            f"No lock pins torch for {accelerator} (only for: {', '.join(build['locks'])})."
            f' Add an entry "{accelerator}" to `locks`, or name an `environment`.',
        ), None
    source = "the environment" if build["is_environment"] else "the lock"
    # In another process, as a torch that does not suit the machine may crash.
    result = subprocess.run([sys.executable, __file__], capture_output=True, text=True, check=False)
    if result.returncode:
        said = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        remedy = f"Put a torch that suits this machine, and all that it needs, in {source}."
        return Finding("torch", f"from {source}", f"It does not import: {said}\n{remedy}"), None
    torch: Torch = json.loads(result.stdout.splitlines()[-1])
    built_for = f"{torch['accelerator']} {torch['runtime']}".strip()
    text = f"{torch['version']} for {built_for}, from {source}: {torch['folder']}"
    if accelerator in DRIVER_FILES and torch["accelerator"] != accelerator:
        problem = f"The accelerator is {accelerator}. Put a torch that is built for it in {source}."
        return Finding("torch", text, problem), torch
    return Finding("torch", text), torch


def torch_findings(build: Build) -> Iterator[Finding]:
    finding, torch = _examine_torch(build)
    yield finding
    drivers = [name for name, files in DRIVER_FILES.items() if any(map(os.path.exists, files))]
    yield from gpu_findings(build, torch, drivers)


if __name__ == "__main__":
    print(json.dumps(describe_torch()))
