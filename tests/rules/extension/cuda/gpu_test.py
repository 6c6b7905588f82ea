import ctypes

import torch
import torch_variants

from tests.rules.extension.cuda import split_module


def test_an_extended_lambda_calls_relocatable_device_code():
    module = torch_variants.import_best("tests.rules.extension.cuda.device_{variant}")
    assert module.scale_on_gpu(14) == 42


def test_the_kernels_of_a_split_source_are_registered_with_its_fatbin():
    values = torch.tensor([0, 14], dtype=torch.int32, device="cuda")
    assert ctypes.CDLL(split_module.__file__).launch(ctypes.c_void_p(values.data_ptr())) == 0
    assert values[0] >= 750
    assert values[1] == 42
