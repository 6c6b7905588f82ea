"""The doctor's findings on compilers. Each compiles a few lines, with the flags of a build."""

import argparse
import contextlib
import functools
import io
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

from build_failures import output_of, run_or_explain
from doctor_findings import FLAG, Build, Finding, Toolkit
from run_compiler import run_nvcc
from setup_error import SetupError

CXX_SOURCE = """
#include <optional>
#ifdef _OPENMP
#include <omp.h>
#endif
"""
KERNEL = "__global__ void kernel() {}\n"


def _version(compiler: str) -> str:
    lines = output_of([compiler, "--version"]).splitlines()
    return next((line for line in lines if re.search(r"\d\.\d", line)), "no version")


def _examine(
    subject: str,
    command: list[str],
    variables: dict[str, str],
    source: tuple[str, str],
    remedy: str,
    run: Callable[[list[str]], object] = run_or_explain,
) -> Finding:
    """`source` is a suffix and a text. `remedy` is for a failure that has no known one."""
    text, log = command[0], io.StringIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, variables),
        contextlib.redirect_stderr(log),
    ):
        file = Path(folder, "probe" + source[0])
        file.write_text(source[1])
        try:
            text = (
                f"{_version(command[0])}: {os.path.realpath(command[0]) if '/' in text else text}"
            )
            run([*command, "-c", str(file), "-o", folder + "/probe.o"])
        except OSError as error:
            return Finding(subject, text, f"It does not start: {error.strerror}. {remedy}")
        except SetupError as error:
            advice = remedy if " exited with " in str(error) else str(error)
            return Finding(subject, text, "\n".join([*log.getvalue().splitlines()[:3], advice]))
    return Finding(subject, text)


def _examine_toolkit(build: Build, toolkit: Toolkit) -> Finding:
    subject = toolkit["kind"].replace("vendor", build["flags"]["accelerator"])
    if toolkit["problem"]:
        return Finding(subject, "none", toolkit["problem"])
    command = [toolkit["compiler"], *toolkit["copts"], *(f"-I{i}" for i in toolkit["includes"])]
    remedy = "Repair that toolkit, or name another one."
    if toolkit["kind"] == "nvcc":
        command += ["-ccbin", build["cxx"]["compiler"]]
        settings = argparse.Namespace(
            cuda_major=toolkit["cuda_major"], identity=None, stage=None, system_library=[]
        )
        run = functools.partial(run_nvcc, arguments=settings)
        return _examine(subject, command, build["cxx"]["env"], (".cu", KERNEL), remedy, run)
    is_hip = toolkit["kind"] == "hipcc"
    source = ".hip", "#include <hip/hip_runtime.h>\n" + KERNEL
    return _examine(
        subject, command, toolkit["env"], source if is_hip else (toolkit["suffixes"][0], ""), remedy
    )


def compiler_findings(build: Build) -> Iterator[Finding]:
    cxx, toolkit = build["cxx"], build["toolkit"]
    remedy = (
        "Correct the flags, install the compiler's C++ and OpenMP parts (such as g++), or choose"
        " another one with --repo_env=CC=PATH."
    )
    yield _examine("C++", [cxx["compiler"], *cxx["flags"]], cxx["env"], (".cc", CXX_SOURCE), remedy)
    if toolkit and toolkit["kind"] != "none":
        yield _examine_toolkit(build, toolkit)
    elif toolkit:
        yield Finding("nvcc, hipcc", f"not in use: they need {FLAG}accelerator=cuda or rocm")


def has_library(build: Build, name: str) -> bool:
    """Whether the linker finds a library of the system without being told its folder."""
    with contextlib.suppress(OSError):
        for file in (f"lib{name}.so", f"lib{name}.a"):
            if output_of([build["cxx"]["compiler"], f"-print-file-name={file}"]).strip() != file:
                return True
    return False
