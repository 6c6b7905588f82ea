"""Our command lines beside those that torch.utils.cpp_extension writes for the same sources."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import ninja
import pytest
import setuptools
import torch
from torch.utils import cpp_extension

CASES = Path(__file__).absolute().parent
NINJA = Path(ninja.__file__).parents[4] / "bin" / "ninja"
WITH_FILE = {"-B", "-I", "-MF", "-ccbin", "-iquote", "-isystem", "-o", "--dependency-output"}
WRAPPERS = {"--compiler-options", "-Xcompiler"}

# A flag that only one side passes must match one of these.
WITHOUT_EFFECT = {
    r"-W(?![alp],).*|-f(no-)?canonical-system-headers|-f(no-)?color-diagnostics": "messages",
    r"-MM?D|--generate-dependencies-with-compile|-no-canonical-prefixes": "lists of headers",
    r"-g|-fno-omit-frame-pointer": "for debuggers",
    r"-fmacro-prefix-map=.*|-frandom-seed=.*|-D__(DATE|TIME|TIMESTAMP)__=.*": "reproducible bytes",
    r"-fstack-protector|-U_FORTIFY_SOURCE": "hardening, which is the toolchain's choice",
}
ONLY_OURS = {
    r"-D_GLIBCXX_USE_CXX11_ABI=1": "libstdc++'s default, and what torch was built with",
    r"-DPyInit_m=.*": "module_entry.c checks torch's version first",
    r"-DWITH_(CUDA|ROCM)": "names the variant",
    r"-fopenmp": "the attribute `openmp`",
}
ONLY_OURS_FOR = {
    "CudaCompile": {
        r"--extended-lambda": "admits more programs, and changes none",
        r"-O3|-fwrapv": "for the host's code, which setup.py leaves unoptimised, so that it wraps",
    },
    "HipCompile": {r"-O3|-x|hip": "hipcc's defaults for the .hip file that setup.py would make"},
    "TorchCompile": {r"-O3|-fwrapv": "some Pythons have -O2, or -fno-strict-overflow"},
}
OF_THIS_PYTHON = {
    r"-O2|-fno-strict-overflow": "we have -O3 and -fwrapv with every Python",
    r"-pthread": "only defines _REENTRANT, which glibc ignores",
    r"-fno-merge-constants|-fdebug-prefix-map=.*": "how conda-forge built Python itself",
}


class Written(Exception):
    """Stops setup.py once it has written its ninja file."""


def commands_of_setup_py(accelerator, folder, patch):
    def stop(build_directory, *_, **__):
        raise Written(build_directory)

    patch.chdir(folder)
    patch.setenv("PATH", f"{NINJA.parent}:{os.environ['PATH']}")
    patch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;9.0+PTX")
    patch.setenv("PYTORCH_ROCM_ARCH", "gfx90a")
    patch.setattr(cpp_extension, "_run_ninja_build", stop)
    patch.setattr(cpp_extension, "_check_cuda_version", lambda *_: None)
    patch.setattr(cpp_extension, "CUDA_HOME", "/cuda")
    patch.setattr(cpp_extension, "ROCM_HOME", "/rocm")
    patch.setattr(cpp_extension, "IS_HIP_EXTENSION", accelerator == "rocm")
    patch.setattr(torch.version, "hip", "7.0" if accelerator == "rocm" else None)
    Path("a.cpp").touch()
    Path("k.cu").touch()
    extension = cpp_extension.CUDAExtension("m", ["a.cpp", "k.cu"])
    with pytest.raises(Written) as written:
        setuptools.setup(
            name="m",
            ext_modules=[extension],
            cmdclass={"build_ext": cpp_extension.BuildExtension},
            script_args=["build_ext"],
        )
    listed = subprocess.check_output([NINJA, "-C", written.value.args[0], "-t", "commands"])
    commands = [shlex.split(line) for line in listed.decode().splitlines() if " -c " in line]
    host, device = sorted(commands, key=lambda command: "a.cpp" not in " ".join(command))
    return host, device, extension.libraries


def flags_of(command):
    """Without the compiler, files and folders."""
    words = iter(command[1:])
    flags = set()
    for word in words:
        if word in WITH_FILE:
            next(words)
        elif word.endswith((".cpp", ".cu", ".hip")):
            continue
        elif word not in WRAPPERS and not word.startswith(("-I", "@", "--sysroot=")):
            flags.add(word.strip("'"))
    return flags


def our_step(case, mnemonic):
    steps = json.loads((CASES / f"{case}.json").read_text())["steps"]
    (step,) = [step for step in steps if step["mnemonic"] == mnemonic]
    return step


def our_flags(case, mnemonic):
    step = our_step(case, mnemonic)
    command = step["command"][step["command"].index("--") + 1 :] + step["host_flags"]
    standards = [flag for flag in command if flag.startswith("-std=")]
    return flags_of(command) - set(standards) | set(standards[-1:])


def unexplained(flags, reasons):
    return {flag for flag in flags if not any(re.fullmatch(each, flag) for each in reasons)}


@pytest.mark.skipif(torch.__version__ < "2.12", reason="the cases pretend a torch that uses C++20")
@pytest.mark.parametrize(
    ("accelerator", "mnemonic"), [("cuda", "CudaCompile"), ("rocm", "HipCompile")]
)
def test_every_difference_has_a_reason(accelerator, mnemonic, tmp_path, monkeypatch):
    case = f"like_{accelerator}"
    host, device, libraries = commands_of_setup_py(accelerator, tmp_path, monkeypatch)
    for kind, command in {"TorchCompile": host, mnemonic: device}.items():
        ours, theirs = our_flags(case, kind), flags_of(command)
        assert not unexplained(ours - theirs, WITHOUT_EFFECT | ONLY_OURS | ONLY_OURS_FOR[kind])
        assert not unexplained(theirs - ours, WITHOUT_EFFECT | OF_THIS_PYTHON)
    linked = " ".join(our_step(case, "TorchLink")["command"])
    assert [name for name in libraries if f"lib{name}.so" not in linked] == []


@pytest.mark.parametrize("case", ["like_cuda", "like_cuda_opt"])
def test_a_kernel_keeps_its_asserts_and_signed_overflow_wraps(case):
    assert {"-DNDEBUG", "-fwrapv"} <= our_flags(case, "TorchCompile")
    assert {"-DNDEBUG", "-fwrapv"} & our_flags(case, "CudaCompile") == {"-fwrapv"}
