import json
import os
import re
import sys
from pathlib import Path

from tests.rules.extension.support import run


def test_a_kernel_compiles_for_each_architecture():
    archive = Path(os.environ["ARCHIVE"]).read_bytes()
    assert set(re.findall(rb"amdgcn-amd-amdhsa--(gfx[0-9a-f]+)", archive)) == {
        b"gfx90a",
        b"gfx1030",
    }
    assert b"_Z7add_onePf.kd" in archive


def test_an_unknown_architecture_lists_those_of_hipcc(tmp_path):
    (step,) = json.loads(Path("tests/rules/extension/rocm/kernel_commands.json").read_text())[
        "steps"
    ]
    (tmp_path / "empty.hip").touch()
    tool = os.path.abspath("rules/private/cc/run_compiler.py")
    command = [step["editor_command"][0], "--offload-arch=gfx999", "-c", "empty.hip"]
    result = run(sys.executable, tool, "--", *command, cwd=tmp_path, env=os.environ | step["env"])
    assert re.search(r"does not know gfx999\. Set rocm_archs to some of: .*gfx90a", result.stderr)
