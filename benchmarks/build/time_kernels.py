"""Prints, as JSON, the best seconds of a project's kernels: time_kernels.py PROJECT FOLDER."""

import importlib
import json
import sys
import time
import timeit
from collections.abc import Callable

import torch

Kernels = dict[str, Callable[[], object]]


def torch_scatter() -> Kernels:
    ops = importlib.import_module("torch_scatter")
    rows, groups = 100_000, 2_000
    source = torch.randn(rows, 32)
    index = torch.randint(groups, (rows,)).sort().values
    pointers = torch.searchsorted(index, torch.arange(groups + 1))
    return {
        "scatter_max": lambda: ops.scatter_max(source, index, dim=0),
        "segment_sum_coo": lambda: ops.segment_sum_coo(source, index),
        "segment_max_csr": lambda: ops.segment_max_csr(source, pointers),
    }


def mmcv() -> Kernels:
    """Its Python needs mmengine and OpenCV, so this calls the native module."""
    sys.path.insert(0, sys.path[0] + "/mmcv")
    ops = importlib.import_module("_ext")
    corners = torch.rand(2000, 2) * 40
    boxes, scores = torch.cat([corners, corners + 5 + corners.flip(0) / 2], 1), torch.rand(2000)
    rotated, overlaps = torch.cat([boxes, scores[:, None]], 1)[:200], torch.zeros(200 * 200)
    image, regions = torch.randn(1, 32, 64, 64), torch.cat([torch.zeros(200, 1), boxes[:200]], 1)
    pooled, unused = torch.zeros(200, 32, 7, 7), torch.zeros(0)
    return {
        "nms": lambda: ops.nms(boxes, scores, 0.5, 0),
        "box_iou_rotated": lambda: ops.box_iou_rotated(rotated, rotated, overlaps, 0, False),
        "roi_align": lambda: ops.roi_align_forward(
            image, regions, pooled, unused, unused, 7, 7, 1.0, 2, 1, True
        ),
    }


def causal_conv1d() -> Kernels:
    if not torch.cuda.is_available():
        return {}
    convolve = importlib.import_module("causal_conv1d").causal_conv1d_fn
    x = torch.randn(16, 4096, 4096, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    weight = torch.randn(4096, 4, device="cuda", requires_grad=True)
    y = convolve(x, weight, activation="silu")
    return {
        "forward": lambda: (convolve(x, weight, activation="silu"), torch.cuda.synchronize()),
        "backward": lambda: (torch.autograd.grad(y, x, y, True), torch.cuda.synchronize()),
    }


def main() -> None:
    project, folder = sys.argv[1:]
    sys.path.insert(0, folder)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    kernels = {each.__name__: each for each in (causal_conv1d, mmcv, torch_scatter)}[project]()
    timer = time.perf_counter if project == "causal_conv1d" else time.process_time
    best = {
        name: min(timeit.repeat(kernel, timer=timer, number=1, repeat=30))
        for name, kernel in kernels.items()
    }
    print(json.dumps(best))


if __name__ == "__main__":
    main()
