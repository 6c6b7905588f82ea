"""Runs one stage of nvcc's work. split_cuda.bzl shows how they fit together.

`nvcc --dryrun` prints the commands of a whole compile, and a stage runs its own of them. Three
things differ from a whole run, so that a stage does not depend on the other architectures:

- __CUDA_ARCH_LIST__, which Thrust and CUB put into their names, lists every architecture that the
  target could be built for. The cubins are thus those of `nvcc -arch=all`.
- The id that makes private names unique is given to each stage, where the first would invent it.
- The fatbin is an object of its own, to which the host's object refers.
"""

import hashlib
import json
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from build_failures import output_of, run_or_explain
from setup_error import SetupError

ARCH_LIST = "__CUDA_ARCH_LIST__"

# What tells each kind of command from the others. The first that matches counts.
KINDS = {
    "front": r'^\S*cudafe\+\+"? ',
    "ptx": r'^\S*cicc"? ',
    "cubin": r'^\S*ptxas"? ',
    "fatbin": r'^\S*fatbinary"? ',
    "preprocess_device": r'\.cpp1\.ii" *$',
    "preprocess_host": r'\.cpp4\.ii" *$',
    "host": r'\.cudafe1\.cpp" -o ',
}

# In place of the file in which fatbinary embeds its output. The stub includes it.
WRAPPER = """\
#include "fatbinary_section.h"
extern "C" __attribute__((visibility("hidden"))) const unsigned long long {symbol}[];
static const __fatBinC_Wrapper_t __fatDeviceText
    __attribute__((aligned(8), section(FATBIN_CONTROL_SECTION_NAME))) = {{
        FATBINC_MAGIC, FATBINC_VERSION, {symbol}, 0}};
"""
FATBIN = """\
.pushsection .nv_fatbin, "a"
.balign 8
.globl {symbol}
.hidden {symbol}
{symbol}: .incbin {path}
.popsection
"""


def check_arch_list_is_unused(paths: Iterable[str]) -> None:
    for path in paths:
        if ARCH_LIST.encode() in Path(path).read_bytes():
            raise SetupError(
                f"{path} uses {ARCH_LIST}, which under split_cuda_archs also lists architectures"
                " that are not built. Move its users to a torch_library without that attribute."
            )


def argument(line: str, option: str) -> str:
    """Returns the value of the last `option VALUE` or `option=VALUE` in a shell command."""
    words = [part for word in shlex.split(line) for part in _split_option(word, option)]
    return words[len(words) - words[::-1].index(option)]


def _split_option(word: str, option: str) -> list[str]:
    return word.split("=", 1) if word.startswith(option + "=") else [word]


class Stages:
    """The command keeps its files in `scratch`, and ends with its output."""

    def __init__(
        self, command: list[str], scratch: Path, identity: str, architectures: Sequence[str]
    ) -> None:
        self._command, self._scratch, self._output = command, scratch, Path(command[-1])
        self._id = "_" + hashlib.sha256(identity.encode()).hexdigest()[:16]
        self._symbol = "rules_pytorch_fatbin" + self._id
        known = " ".join(architectures) or output_of([command[0], "--list-gpu-arch"])
        numbers = sorted({10 * int(number) for number in re.findall(r"\d+", known)})
        arch_list = f"-D{ARCH_LIST}={','.join(map(str, numbers))}"

        self._variables = {"TMPDIR": str(scratch)}
        self._lines: dict[str, list[str]] = {kind: [] for kind in KINDS}
        plan = run_or_explain([command[0], "--dryrun", *command[1:]], is_quiet=True)
        for line in re.findall(r"^#\$ (.*)", plan, re.MULTILINE):
            if variable := re.fullmatch(r"(\w+)=(.*)", line):
                self._variables[variable[1]] = variable[2]
            elif kind := next((kind for kind in KINDS if re.search(KINDS[kind], line)), None):
                line = re.sub(rf"-D{ARCH_LIST}=[\d,]+", arch_list, line)
                self._lines[kind].append(line.replace(" --gen_module_id_file ", " "))

    def run(self, stage: str, parts: Mapping[str, Path]) -> None:
        """`parts` are the stage's inputs, and its outputs other than the command's."""
        if stage == "front":
            line = self._translate("preprocess_host", "front")
            self._keep(argument(line, "--gen_c_file_name"), self._output)
        elif stage == "ptx":
            line = self._translate("preprocess_device", "ptx")
            Path(argument(line, "-o")).rename(self._output)
            self._keep(argument(line, "--stub_file_name"), parts["stub"])
        elif stage == "cubin":
            self._place_images(parts, "ptx")
            self._run(self._line("cubin"))
            Path(argument(self._line("cubin"), "-o")).rename(self._output)
        elif stage == "stub":
            shutil.copyfile(parts["stub"], self._output)
        elif stage == "host":
            self._compile_host(parts["translated"], parts["stub"])
        else:
            self._embed(parts)

    def _line(self, kind: str) -> str:
        if len(self._lines[kind]) != 1:
            raise SetupError(
                "split_cuda_archs cannot divide the work of this nvcc with these flags: `nvcc"
                f" --dryrun` has {len(self._lines[kind])} commands for the stage {kind}, and not"
                " one. Leave the attribute out."
            )
        return self._lines[kind][0]

    def _run(self, line: str) -> None:
        run_or_explain(self._command, env=self._variables, shell_line=line)

    def _translate(self, preprocess: str, kind: str) -> str:
        depfile = shlex.quote(f"{self._output}.d")
        self._run(f"{self._line(preprocess)} -MD -MT object -MF {depfile}")
        line = self._line(kind)
        Path(argument(line, "--module_id_file_name")).write_text(self._id)
        self._run(line)
        return line

    def _keep(self, generated: str, output: Path) -> None:
        """Each architecture has its own scratch folder, whose name must not tell them apart."""
        output.write_bytes(Path(generated).read_bytes().replace(bytes(self._scratch) + b"/", b""))

    def _place_images(self, parts: Mapping[str, Path], *kinds: str) -> None:
        for kind in kinds:
            for line in self._lines[kind]:
                Path(argument(line, "-o")).symlink_to(parts[argument(line, "-arch")].absolute())

    def _compile_host(self, translated: Path, stub: Path) -> None:
        front = self._line("front")
        shutil.copyfile(translated, argument(front, "--gen_c_file_name"))
        shutil.copyfile(stub, self._scratch / argument(front, "--stub_file_name"))
        wrapper = self._scratch / argument(self._line("ptx"), "--include_file_name")
        wrapper.write_text(WRAPPER.format(symbol=self._symbol))
        self._run(self._line("host"))

    def _embed(self, images: Mapping[str, Path]) -> None:
        self._place_images(images, "ptx", "cubin")
        line = self._line("fatbin")
        self._run(line)
        path = json.dumps(argument(line, "--create"), ensure_ascii=False)
        text = json.dumps(FATBIN.format(symbol=self._symbol, path=path), ensure_ascii=False)
        Path(argument(self._line("front"), "--gen_c_file_name")).write_text(f"asm({text});\n")
        self._run(self._line("host") + " -fno-lto")
