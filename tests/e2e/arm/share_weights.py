"""Runs on Arm, with the Python host's wheel."""

import platform
from pathlib import Path

import torch
import torch_deploy


class Model(torch.nn.Sequential):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(torch.nn.Linear(512, 512, bias=False), torch.nn.GELU())

    def place_of_weight(self):
        """Its address, and the offset, device and inode of the file that is mapped there."""
        address = self[0].weight.data_ptr()
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, _, offset, device, inode, *_ = line.split()
            start, end = (int(each, 16) for each in span.split("-"))
            if start <= address < end:
                return address, (int(offset, 16) + address - start, device, int(inode))
        return None


if __name__ == "__main__":
    assert platform.machine() == "aarch64"
    with torch_deploy.Pool(interpreters=4, inference_mode=True) as pool:
        model, batch = pool.replicate(Model, share="parameters"), torch.rand(2, 512)
        answers = model.call_all(batch)
        torch.testing.assert_close(answers, [Model()(batch).detach()] * 4)
        addresses, files = zip(*model.attr("place_of_weight").call_all(), strict=True)
        assert len(set(addresses)) == 4, addresses
        assert len(set(files)) == 1, files
        assert files[0][2] != 0, files
        print(len(answers), "answers,", model.memory().shared_bytes, "bytes shared")
