import re
import subprocess


def test_nvcc_compiles_and_only_the_gpu_may_be_missing():
    text = subprocess.check_output(["tools/doctor"], text=True)
    assert re.search(r"\ntorch +\S+ for cuda \d+\.\d+, ", text)
    assert re.search(r"\nnvcc +Cuda compilation tools, release \d+\.\d+", text)
    assert text.endswith(("\nAll is usable.\n", "\nUnusable: GPU.\n")), text
