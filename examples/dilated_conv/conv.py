"""2D and 3D dilated convolution, on our own CPU and CUDA kernels."""

from collections.abc import Sequence
from typing import Any

import torch
import torch_variants

kernels = torch_variants.import_best("examples.dilated_conv._kernels_{variant}")


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.geometry = inputs[2:]


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    gradients = torch.ops.dilated_conv.backward(grad, *ctx.saved_tensors, *ctx.geometry)
    return (*gradients, None, None, None)


torch.library.register_autograd("dilated_conv::forward", _backward, setup_context=_save)


def dilated_conv(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
) -> torch.Tensor:
    """As torch's conv2d for an input of 4 dimensions, and as conv3d for one of 5."""
    axes = input.dim() - 2
    geometry = [[v] * axes if isinstance(v, int) else list(v) for v in (stride, padding, dilation)]
    output = torch.ops.dilated_conv.forward(input, weight, *geometry)
    return output if bias is None else output + bias.view(-1, *[1] * axes)
