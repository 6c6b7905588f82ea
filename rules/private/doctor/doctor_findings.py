"""What the doctor is told, and what it tells."""

import textwrap
from typing import NamedTuple, TypedDict

FLAG = "--@rules_pytorch//rules/config:"


class Compiler(TypedDict):
    compiler: str
    env: dict[str, str]
    flags: list[str]


class Toolkit(TypedDict):
    compiler: str
    copts: list[str]
    cuda_major: str
    env: dict[str, str]
    includes: list[str]
    kind: str
    problem: str
    suffixes: list[str]


class Extension(TypedDict):
    cpu_isa: str
    is_on: bool
    label: str
    modules: list[str]
    op: str
    problem: str
    system_libraries: list[str]


class Build(TypedDict):
    """As doctor.bzl describes it. Compilers run in `compiler_root`, a folder of the runfiles."""

    compiler_root: str
    cxx: Compiler
    extensions: list[Extension]
    flags: dict[str, str]
    has_torch: bool
    host_isa: str
    is_environment: bool
    locks: list[str]
    toolkit: Toolkit | None


class Finding(NamedTuple):
    subject: str
    text: str
    # Why it cannot be used, and what to do.
    problem: str = ""

    def __str__(self) -> str:
        problem = textwrap.indent(f"\nUNUSABLE: {self.problem}", " " * 14) if self.problem else ""
        return f"{self.subject:<13} {self.text}{problem}"
