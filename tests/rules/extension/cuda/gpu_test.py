import torch_variants


def test_an_extended_lambda_calls_relocatable_device_code():
    module = torch_variants.import_best("tests.rules.extension.cuda.device_{variant}")
    assert module.scale_on_gpu(14) == 42
