from pathlib import Path


def test_the_extension_and_torch_share_one_libtorch():
    import kernels.square  # noqa: F401
    import torch

    assert torch.ops.example.square(torch.tensor(3)) == 9
    lines = Path("/proc/self/maps").read_text().splitlines()
    assert len({line.split()[-1] for line in lines if line.endswith("/libtorch_cpu.so")}) == 1


if __name__ == "__main__":
    test_the_extension_and_torch_share_one_libtorch()
