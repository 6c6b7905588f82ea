"""Compiles one source or a folder of them, and lists the headers that were not read."""

import argparse
import os
import re
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from build_failures import CommandError, output_of, run_or_explain, unity_remedy
from nvcc_stages import Stages, check_arch_list_is_unused
from setup_error import SetupError, run_main


def headers_read(depfile: str) -> list[str]:
    words = re.findall(r"(?:\\.|[^\s\\])+", depfile.replace("\\\n", " ").partition(":")[2])
    return [re.sub(r"\\(.)", r"\1", word).replace("$$", "$") for word in words]


def unused_headers(headers: list[str], paths: list[str]) -> list[str]:
    """Compilers spell one path in many ways, so this compares the files themselves."""
    names = {os.path.basename(header) for header in headers}
    read = {os.path.realpath(p) for p in paths if os.path.basename(p) in names}
    return [header for header in headers if os.path.realpath(header) not in read]


def check_glibc(command: list[str], nvcc: tuple[int, int]) -> None:
    """Since 2.42 glibc declares rsqrt, and until 13.2 CUDA's headers contradict it."""
    if nvcc >= (13, 2):
        return
    compiler = command[command.index("-ccbin") + 1]
    flags = [word.strip('"') for word in command if word.startswith(("@", '"@'))]
    macros = output_of([compiler, *flags, "-E", "-dM", "-xc++", "-includefeatures.h", os.devnull])
    minor = re.search(r"^#define __GLIBC_MINOR__ (\d+)", macros, re.MULTILINE)
    if minor and int(minor[1]) >= 42:
        raise SetupError(
            f"nvcc {nvcc[0]}.{nvcc[1]} cannot compile with the headers of glibc 2.{minor[1]}. Use"
            " CUDA 13.2 or later, by pinning its nvidia-cuda-nvcc, nvidia-cuda-crt and nvidia-nvvm"
            " or with `cuda_toolkit`. Or use a C++ toolchain whose sysroot has glibc 2.41 or older."
        )


def run_nvcc(command: list[str], arguments: argparse.Namespace) -> None:
    cuda_major = arguments.cuda_major
    release = re.search(r"release (\d+)\.(\d+)", output_of([command[0], "--version"]))
    if not release:
        raise SetupError(f"{command[0]} does not answer --version as nvcc does. Check the toolkit.")
    if cuda_major and release[1] != cuda_major:
        raise SetupError(
            f"nvcc is from CUDA {release[1]}.{release[2]}, but torch was built with CUDA"
            f" {cuda_major}. Use a CUDA {cuda_major} toolkit, or a torch for CUDA {release[1]}."
        )
    version = int(release[1]), int(release[2])
    check_glibc(command, version)
    # nvcc's temporary files are named after its process id. That name would end up in the
    # object, and is the same in every sandbox. Kept files have fixed names, in a folder of ours.
    output = command[-1]
    scratch = Path(output + ".scratch")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    flags = ["--keep", f"--keep-dir={scratch}"]
    # Private symbols carry a hash of the source's absolute path, which differs between checkouts.
    identity = zlib.crc32((arguments.identity or output).encode())
    flags += [f"-X{tool}=--orig_src_path_name={identity}" for tool in ("cudafe", "cicc")]
    if version >= (12, 9):
        flags.append(f"--frandom-seed={identity}")
    command = [command[0], *flags, *command[1:]]
    try:
        if arguments.stage:
            stages = Stages(command, scratch, arguments.identity, arguments.possible_architecture)
            parts = (each.split("=", 1) for each in arguments.part)
            stages.run(arguments.stage, {name: Path(path) for name, path in parts})
        else:
            run_or_explain(command, arguments.system_library, {"TMPDIR": str(scratch)})
    finally:
        shutil.rmtree(scratch)


def compile_source(command: list[str], arguments: argparse.Namespace) -> list[str]:
    """Returns the files that the compiler read, if it is asked for them."""
    try:
        if arguments.compiler == "nvcc":
            run_nvcc(command, arguments)
        else:
            run_or_explain(command, arguments.system_library)
    except CommandError as error:
        if arguments.grouped:
            raise SetupError(f"{error}\n{unity_remedy(error.log, arguments.grouped)}") from None
        raise
    if not (arguments.unused or arguments.print_read):
        return []
    depfile = Path(command[-1] + ".d")
    read = headers_read(depfile.read_text())
    depfile.unlink()
    return read


def compile_folder(arguments: argparse.Namespace) -> list[str]:
    """The command ends with `-MF DEPFILE -c FOLDER -o FOLDER`."""
    *flags, _, _, folder, _, objects = arguments.command
    shutil.rmtree(objects, ignore_errors=True)
    Path(objects).mkdir(parents=True)
    commands = []
    for source in sorted(Path(folder).rglob("*")):
        if source.suffix in arguments.unexpected_suffix:
            raise SetupError(
                f"{source} is device code, which Bazel could not foresee in a generated folder."
                ' Say so in the target, with variants = ["cuda"] or ["cpu", "cuda"].'
            )
        if source.name.endswith(tuple(arguments.folder_suffix)):
            if arguments.compiler == "nvcc" and re.search('[$`",]', str(source)):
                raise SetupError(f'nvcc cannot take the path {source}: it has a comma, $, ` or ".')
            output = Path(objects, f"{source.relative_to(folder)}.o")
            output.parent.mkdir(parents=True, exist_ok=True)
            commands.append([*flags, f"{output}.d", "-c", str(source), "-o", str(output)])
    megabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    jobs = min(arguments.jobs, len(os.sched_getaffinity(0)), megabytes // arguments.memory or 1)
    with ThreadPoolExecutor(jobs) as pool:
        read = pool.map(lambda command: compile_source(command, arguments), commands)
        return [path for paths in read for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", help="nvcc, hipcc or vendor; by default the toolchain's")
    parser.add_argument("--cuda-major", help="the CUDA version of torch")
    parser.add_argument("--system-library", action="append", default=[])
    parser.add_argument("--headers", type=Path, help="a list of the headers that it may read")
    parser.add_argument("--unused", type=Path, help="where to list the others")
    parser.add_argument(
        "--print-read", metavar="PREFIX", help="print those that it read, for ninja"
    )
    parser.add_argument("--folder-suffix", action="append", help="of a folder's files to compile")
    parser.add_argument("--unexpected-suffix", action="append", default=[], help="and to refuse")
    parser.add_argument("--jobs", type=int, help="how many of them at once, at most")
    parser.add_argument("--memory", type=int, help="the MB that each may take")
    parser.add_argument("--grouped", action="append", default=[], help="a unity file's sources")
    parser.add_argument("--stage", help="the one of nvcc's to run, by default all")
    parser.add_argument("--identity", help="the same in all the stages of one source")
    parser.add_argument("--part", action="append", default=[], help="NAME=PATH of a stage's file")
    parser.add_argument("--possible-architecture", action="append", default=[])
    parser.add_argument("command", nargs="+", help="ends with the output")
    arguments = parser.parse_args()

    if arguments.folder_suffix:
        read = compile_folder(arguments)
    else:
        read = compile_source(arguments.command, arguments)
    if arguments.print_read:
        for path in read:
            print(arguments.print_read, path)
    if arguments.unused:
        headers = arguments.headers.read_text().splitlines()
        unused = unused_headers(headers, read)
        if arguments.stage:
            source = arguments.command[-3]
            check_arch_list_is_unused([source, *arguments.grouped, *sorted({*headers} - {*unused})])
        arguments.unused.write_text("".join(f"{header}\n" for header in unused))


if __name__ == "__main__":
    run_main(main)
