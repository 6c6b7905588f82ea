import os
import re
import subprocess


def test_nvcc_compiles_and_a_gpu_is_usable_if_there_is_one():
    text = subprocess.check_output(["tools/doctor"], text=True)
    assert re.search(r"\ntorch +\S+ for cuda \d+\.\d+, ", text)
    assert re.search(r"\nnvcc +Cuda compilation tools, release \d+\.\d+", text)
    has_driver = any(map(os.path.exists, ["/dev/nvidiactl", "/dev/dxg"]))
    assert text.endswith("\nAll is usable.\n" if has_driver else "\nUnusable: GPU.\n"), text
