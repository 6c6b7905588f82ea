"""Reports what this build uses. For anything unusable, it says why and what to do."""

import argparse
import ctypes
import json
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

from doctor_compilers import compiler_findings, has_library
from doctor_findings import FLAG, Build, Extension, Finding
from doctor_torch import torch_findings

INSTRUCTION_SETS = ["baseline", "avx2", "avx512"]


def system_findings(build: Build) -> Iterator[Finding]:
    glibc = os.confstr("CS_GNU_LIBC_VERSION") or ""
    is_old = tuple(map(int, glibc.split()[1].split(".")[:2])) < (2, 28)
    problem = "torch needs glibc 2.28 or later. Use a newer system, or a container." * is_old
    yield Finding("System", f"Linux {platform.release()}, {glibc}", problem)
    source = "the environment" if build["is_environment"] else "the build's repository"
    place = sys.prefix if build["is_environment"] else os.path.realpath(sys.executable)
    yield Finding("Python", f"{platform.python_version()}, from {source}: {place}")


def _isa_problem(build: Build, isa: str) -> str:
    best = build["host_isa"]
    if isa in INSTRUCTION_SETS and INSTRUCTION_SETS.index(isa) > INSTRUCTION_SETS.index(best):
        return f"This CPU has no {isa}, so such code builds but does not run here. Use {best}."
    return ""


def _interpreter_problem() -> str:
    # Not every build of Python has os.memfd_create.
    descriptor = ctypes.CDLL(None).memfd_create(b"doctor", 0)
    if os.path.exists(f"/proc/self/fd/{descriptor}"):
        return ""
    return "It needs /proc and the system call memfd_create. Let this container have both."


def variant_findings(build: Build) -> Iterator[Finding]:
    flags = build["flags"]
    accelerator = flags["accelerator"]
    possible = list(dict.fromkeys(["cpu", accelerator]))
    wanted = flags["variants"].replace(",", " ").replace(";", " ").split() or possible
    text = f"{', '.join(wanted)}, as the accelerator is {accelerator}"
    if accelerator + "_archs" in flags:
        text += f", for {flags[accelerator + '_archs']}"
    problem = (
        f"The variants flag can only name {' and '.join(possible)}."
        f" Correct it, or set {FLAG}accelerator."
    )
    yield Finding("Variants", text, "" if set(wanted) <= set(possible) else problem)
    text = f"{flags['cpu_isa']}; this CPU runs up to {build['host_isa']}"
    yield Finding("cpu_isa", text, _isa_problem(build, flags["cpu_isa"]))
    stock = accelerator if accelerator in ("cuda", "rocm") else "cpu"
    yield Finding("Interpreter", f"embedded_{stock}", _interpreter_problem())


def _extension_finding(build: Build, extension: Extension) -> Finding:
    name = f"{extension['op']} ({extension['label']})" if extension["op"] else extension["label"]
    subject = "Op" if extension["op"] else "Extension"
    if extension["problem"]:
        return Finding(subject, f"{name}: cannot be built", extension["problem"])
    if not extension["is_on"]:
        return Finding(subject, f"{name}: off; add it to {FLAG}ops")
    problems = [
        f"The system library {library} is not installed. Install its development package, such as"
        f" lib{library}-dev."
        for library in extension["system_libraries"]
        if not has_library(build, library)
    ]
    problem = "\n".join(filter(None, [*problems, _isa_problem(build, extension["cpu_isa"])]))
    return Finding(subject, f"{name}: {', '.join(extension['modules'])}", problem)


def op_findings(build: Build) -> Iterator[Finding]:
    advice = "; to list those of a target, add --@rules_pytorch//tools:examine=LABEL"
    yield Finding("Ops", build["flags"]["ops"] + ("" if build["extensions"] else advice))
    for extension in build["extensions"]:
        yield _extension_finding(build, extension)


def main() -> None:
    parser = argparse.ArgumentParser(prog="doctor", description=__doc__)
    parser.add_argument("--check", action="store_true", help="exit with 1 if anything is unusable")
    check = parser.parse_args(sys.argv[2:]).check
    build: Build = json.loads(Path(sys.argv[1]).read_text())
    os.chdir(Path(os.environ["RUNFILES_DIR"], build["compiler_root"]))

    unusable = []
    for part in (system_findings, torch_findings, compiler_findings, variant_findings, op_findings):
        for finding in part(build):
            print(finding, flush=True)
            unusable += [finding.subject] if finding.problem else []
    print(f"\nUnusable: {', '.join(dict.fromkeys(unusable))}." if unusable else "\nAll is usable.")
    sys.exit(1 if check and unusable else 0)


if __name__ == "__main__":
    main()
