"""Runs Python in the programs that link probe.cc."""

import os
import re
import subprocess
from pathlib import Path

# Prints the name of the embedded_interpreter that runs it.
PRINT_INTERPRETER = r"""
import re, _torch_deploy_native
manifest = str(_torch_deploy_native.read_file("manifest"), "utf-8")
print(re.search(r"launcher=.*/(\w+)_payload", manifest)[1])
"""

_PRINT_RESIDENT_BYTES = """
import ctypes, struct
start, end = (
    ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(None), "_binary_{stem}_" + edge)) // 4096
    for edge in ("start", "end")
)
with open("/proc/self/pagemap", "rb", buffering=0) as pages:
    pages.seek(start * 8)
    entries = struct.iter_unpack("Q", pages.read((end - start) * 8))
print(4096 * sum(entry >> 63 for (entry,) in entries))
"""

# Checks a seeded model against the CPU, and prints where it ran.
RUN_MODEL = """
import torch, torch_deploy
torch.manual_seed(0)
model = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).eval()
tokens = torch.randn(2, 8, 64)
expected = model(tokens)
device = torch_deploy.current_device()
result = model.to(device)(tokens.to(device))
torch.testing.assert_close(result.cpu(), expected, atol=1e-3, rtol=1e-3)
print(result.device)
"""


def _run(program, sources, variant="", device="cpu", **variables):
    command = [Path("tests/rules/variants", program), variant, device, *sources]
    environment = os.environ | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def printed(program, *sources, **options):
    """The lines that the sources print, each in an interpreter of its own."""
    result = _run(program, sources, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def failure(program, *sources, **options):
    result = _run(program, sources, **options)
    assert result.returncode == 1, result.stdout + result.stderr
    return result.stderr


def resident_bytes(program, stem, **options):
    """How much of the payload with these symbols is in the process's memory, once Python runs."""
    return int(printed(program, _PRINT_RESIDENT_BYTES.format(stem=stem), **options)[0])


def output_of(*command):
    return subprocess.check_output(command, text=True)


def needed_libraries(path):
    return re.findall(r"\(NEEDED\).*\[(.*)\]", output_of("readelf", "--dynamic", path))
