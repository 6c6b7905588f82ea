import os

import pytest
import torch
from torch.nn import functional

from examples.dilated_conv.conv import dilated_conv, kernels

DEVICE = os.environ["DEVICE"]
CASES = [
    ((2, 2, 7, 6), (3, 2, 3, 2), {"dilation": 2}),
    ((1, 3, 8, 7), (2, 3, 2, 3), {"stride": (2, 1), "padding": (1, 2), "dilation": (3, 2)}),
    ((1, 2, 5, 4, 5), (2, 2, 2, 2, 2), {"dilation": (2, 1, 3)}),
    ((2, 1, 4, 5, 4), (2, 1, 2, 3, 1), {"stride": (1, 2, 3), "padding": 1, "dilation": 2}),
]


def tensors(input_shape, weight_shape):
    torch.manual_seed(0)
    shapes = (input_shape, weight_shape, weight_shape[:1])
    return [torch.randn(s, dtype=torch.double, device=DEVICE, requires_grad=True) for s in shapes]


def test_the_variant_fits_the_machine():
    assert kernels.__name__.endswith("_cuda" if torch.cuda.is_available() else "_cpu")


@pytest.mark.parametrize(("input_shape", "weight_shape", "options"), CASES)
def test_matches_torch(input_shape, weight_shape, options):
    arguments = tensors(input_shape, weight_shape)
    reference = functional.conv2d if len(input_shape) == 4 else functional.conv3d
    torch.testing.assert_close(
        dilated_conv(*arguments, **options), reference(*arguments, **options)
    )


@pytest.mark.parametrize(("input_shape", "weight_shape", "options"), CASES)
def test_gradcheck(input_shape, weight_shape, options):
    arguments = tensors(input_shape, weight_shape)
    assert torch.autograd.gradcheck(lambda *each: dilated_conv(*each, **options), arguments)


def test_a_large_strided_float_input():
    input = torch.randn(4, 33, 40, 3, device=DEVICE).permute(0, 3, 1, 2)
    weight = torch.randn(5, 3, 3, 3, device=DEVICE)
    expected = functional.conv2d(input.double(), weight.double(), dilation=3).float()
    torch.testing.assert_close(dilated_conv(input, weight, dilation=3), expected)


@pytest.mark.parametrize(
    ("weight_shape", "options", "message"),
    [
        ((1, 3, 2, 2), {}, "does not fit"),
        ((1, 2, 3, 3), {"dilation": 2}, "larger than the padded input"),
        ((1, 2, 2, 2), {"stride": 0}, "must be positive"),
    ],
)
def test_bad_shapes_are_errors(weight_shape, options, message):
    with pytest.raises(RuntimeError, match=message):
        dilated_conv(*tensors((1, 2, 4, 4), weight_shape), **options)
