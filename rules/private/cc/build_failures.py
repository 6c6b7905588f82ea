"""Runs a compiler or a linker, and adds the remedy to the failures that have a known one."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from setup_error import SetupError


def output_of(command: Sequence[str]) -> str:
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ).stdout


def cuda_architectures(nvcc: str) -> list[str]:
    numbers = re.findall(r"'sm_(\d+)(\d[af]?)'", output_of([nvcc, "--help"]))
    return [f"{major}.{minor}" for major, minor in sorted({(int(a), b) for a, b in numbers})]


def rocm_architectures(hipcc: str) -> list[str]:
    query = ["-c", "-nogpulib", "--offload-arch=gfx90a", "--target=amdgcn-amd-amdhsa"]
    query.append("--print-supported-cpus")
    return re.findall(r"^\s+(gfx\w+)$", output_of([hipcc, *query]), re.MULTILINE)


def remedies(command: Sequence[str], log: str, system_libraries: Sequence[str]) -> Iterator[str]:
    if match := re.search(r"Unsupported gpu architecture '\w+?_(\w+)'", log):
        known = ", ".join(cuda_architectures(command[0]))
        yield f"This nvcc does not know sm_{match[1]}. Set cuda_archs to some of: {known}."
    if match := re.search(
        r"(?:invalid target ID|unsupported HIP gpu architecture):? '?([\w:+-]+)", log
    ):
        known = ", ".join(rocm_architectures(command[0]))
        yield f"This hipcc does not know {match[1]}. Set rocm_archs to some of: {known}."
    if "-ccbin" in command and re.search(r"unsupported \w+ version|[Hh]ost compiler", log):
        yield (
            f"nvcc cannot use {command[command.index('-ccbin') + 1]}, the compiler of Bazel's C++"
            " toolchain. Choose one that it supports (--repo_env=CC=PATH) or another CUDA toolkit,"
            ' or add "-allow-unsupported-compiler" to cuda_copts at your own risk.'
        )
    for name in re.findall(r"(?:cannot find|unable to find library) -l([^\s:]+)", log):
        yield (
            f"The system library {name} is not installed. Install its development package (such as"
            f' lib{name}-dev), or add its folder to linkopts as "-L/folder".'
        )
    if system_libraries and re.search(r"fatal error: .*(No such file|file not found)", log):
        yield (
            f"If that header is part of a system library ({', '.join(system_libraries)}), install"
            f" the library's development package, such as lib{system_libraries[0]}-dev."
        )
    if re.search(r"invalid-pch|(PCH|AST) file", log):
        yield (
            "The precompiled header does not fit these flags. Move the flag or define named above"
            " to the torch_precompiled_header target, or leave out `precompiled_header`."
        )


def with_objects(command: Sequence[str]) -> list[str]:
    """Puts the objects of each folder of them in its place."""
    return [
        str(each)
        for word in command
        for each in (sorted(Path(word).rglob("*.o")) if word.endswith(".objects") else [word])
    ]


def unity_remedy(log: str, grouped: Sequence[str]) -> str:
    """The first source in the log is the one that failed. Any other has the earlier definition."""
    failure = log[max(log.rfind("In file included from", 0, log.find("error")), 0) :]
    named = sorted((path for path in grouped if path in failure), key=failure.find) or grouped
    return (
        f"`unity` compiles {named[0]} as one file with {len(grouped) - 1} more. If it compiles"
        " alone, it clashes with one of those, by a name that both define or by a macro. Then"
        " add it to the target's `unity_exclude`."
    )


class CommandError(SetupError):
    """A compiler or a linker has failed, and printed `log`."""

    def __init__(self, message: str, log: str) -> None:
        super().__init__(message)
        self.log = log


def run_or_explain(
    command: Sequence[str],
    system_libraries: Sequence[str] = (),
    env: Mapping[str, str] = {},
    shell_line: str = "",
    is_quiet: bool = False,
) -> str:
    """Returns what it printed. A `shell_line` is a stage of the command, and runs in its place."""
    try:
        result = subprocess.run(
            ["/bin/sh", "-c", shell_line] if shell_line else with_objects(command),
            env={**os.environ, **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise SetupError(
            f"Cannot run the compiler {command[0]}: {error.strerror}."
            " Install it, or correct its path."
        ) from error
    if result.returncode or not is_quiet:
        sys.stderr.write(result.stdout)
    if result.returncode:
        found = "\n".join(remedies(command, result.stdout, system_libraries))
        raise CommandError(found or f"{command[0]} exited with {result.returncode}.", result.stdout)
    return result.stdout
