"""Writes the commands of some extensions as compile_commands.json, or as a ninja file."""

import argparse
import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple, TypedDict

# ninja's reader of depfiles stops at characters that names may have. Printed lines take any.
READ_PREFIX = "rules_pytorch read:"
NOT_LINKED = {".git", ".ninja_deps", ".ninja_log", "build.ninja", "ninja-out"}


class Step(TypedDict):
    """Paths are relative to Bazel's execution root."""

    command: list[str]
    editor_command: list[str]
    env: dict[str, str]
    # The sources that `source` includes, if it is a unity file.
    grouped: list[str]
    inputs: list[str]
    outputs: list[str]
    source: str | None


class Places(NamedTuple):
    workspace: Path
    # Not the execution root's own links, which the next build may remove.
    bazel_folders: dict[str, Path]


def find_places(description: Path) -> Places:
    outputs = next(path for path in description.resolve().parents if path.name == "bazel-out")
    folders = {"bazel-out": outputs, "external": outputs.parents[2] / "external"}
    return Places(Path(os.environ["BUILD_WORKSPACE_DIRECTORY"]), folders)


def compile_commands(steps: list[Step], places: Places) -> str:
    def absolute(word: str) -> str:
        pattern = r"^(@|-I|-isystem|--sysroot=)?(bazel-out|external)(?=/)"
        return re.sub(pattern, lambda m: f"{m[1] or ''}{places.bazel_folders[m[2]]}", word)

    # An editor takes one entry for a file. The last is the accelerator's, which hides the least.
    entries = {
        source: {
            "directory": str(places.workspace),
            "file": str(places.workspace / absolute(source)),
            "arguments": [
                absolute(source if word == step["source"] else word)
                for word in step["editor_command"]
            ],
        }
        for step in steps
        if step["source"] and step["editor_command"]
        for source in step["grouped"] or [step["source"]]
    }
    return json.dumps(list(entries.values()), indent=2) + "\n"


def in_ninja_out(path: str) -> str:
    return "ninja-out/" + path.split("/", 3)[3]


def move_outputs(steps: list[Step]) -> list[Step]:
    """Redirects what the steps write to ninja-out/, so that ninja leaves Bazel's files alone."""
    outputs = {path for step in steps for path in step["outputs"]}
    # -include names a precompiled header by its source, and hipified files are found by folder.
    moved = {path.removesuffix(".gch") for path in outputs}
    moved |= {match[0] for path in outputs if (match := re.match(r".*?/hipified", path))}
    choices = "|".join(map(re.escape, sorted(moved, key=len, reverse=True)))
    pattern = re.compile(f"(?:{choices})(?!\\.host_flags)")

    def move(word: str) -> str:
        return pattern.sub(lambda match: in_ninja_out(match[0]), word)

    def move_step(step: Step) -> Step:
        return step | {
            "command": list(map(move, step["command"])),
            "inputs": list(map(move, step["inputs"])),
            "outputs": list(map(move, step["outputs"])),
        }

    copies = [
        Step(
            command=["cp", header, in_ninja_out(header)],
            editor_command=[],
            env={},
            grouped=[],
            inputs=[header],
            outputs=[in_ninja_out(header)],
            source=None,
        )
        for header in sorted(path.removesuffix(".gch") for path in outputs if path.endswith(".gch"))
    ]
    return [*copies, *map(move_step, steps)]


def ninja_file(steps: list[Step]) -> str:
    def paths(names: list[str]) -> str:
        return " ".join(re.sub(r"([$ :])", r"$\1", name).replace("|", "${bar}") for name in names)

    lines = ["bar = |", f"msvc_deps_prefix = {READ_PREFIX}"]
    lines += ["rule run", "  command = $line", "  description = $out", ""]
    for step in move_outputs(steps):
        variables = [f"{name}={value}" for name, value in step["env"].items()]
        command = list(step["command"])
        if step["source"]:
            command.insert(command.index("--"), f"--print-read={READ_PREFIX}")
        line = shlex.join(["env", *variables, *command])
        if "\n" in line:
            sys.exit(f"ninja cannot hold a flag with a line break, as {step['outputs'][0]} has.")
        lines += [f"build {paths(step['outputs'])}: run {paths(step['inputs'])}"]
        lines += [f"  line = {line.replace('$', '$$')}"]
        if step["source"]:
            lines += ["  deps = msvc"]
    return "\n".join(lines) + "\n"


def write_ninja_folder(folder: Path, steps: list[Step], places: Places) -> None:
    """The folder gets links to the sources, so that the commands work as Bazel has them."""
    if folder == places.workspace or (
        folder.exists() and any(folder.iterdir()) and not (folder / "build.ninja").exists()
    ):
        sys.exit(f"{folder} holds other files. Give --ninja a folder of its own.")
    folder.mkdir(parents=True, exist_ok=True)
    sources = {
        path.name: path
        for path in places.workspace.iterdir()
        if path != folder
        and path.name not in NOT_LINKED
        and not (path.name.startswith("bazel-") and path.is_symlink())
    }
    for name, target in (sources | places.bazel_folders).items():
        if (folder / name).is_symlink():
            (folder / name).unlink()
        (folder / name).symlink_to(target)
    (folder / "build.ninja").write_text(ninja_file(steps), encoding="utf-8")
    # Keeps `bazel build //...` out of the links.
    (
        folder
        / "DONT_FOLLOW_SYMLINKS_WHEN_TRAVERSING_THIS_DIRECTORY_VIA_A_RECURSIVE_TARGET_PATTERN"
    ).touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("description", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--output", default="compile_commands.json", help="from the workspace")
    parser.add_argument("--ninja", metavar="FOLDER", help="write FOLDER/build.ninja instead")
    arguments = parser.parse_args()
    if "BUILD_WORKSPACE_DIRECTORY" not in os.environ:
        sys.exit("Start this with `bazel run`, which tells it where the workspace is.")

    steps: list[Step] = json.loads(arguments.description.read_text(encoding="utf-8"))
    if not steps:
        sys.exit(
            "The targets compile nothing in this configuration. Check `targets` and the flags."
        )
    places = find_places(arguments.description)
    if arguments.ninja:
        written = (places.workspace / arguments.ninja).resolve()
        write_ninja_folder(written, steps, places)
    else:
        written = places.workspace / arguments.output
        written.write_text(compile_commands(steps, places), encoding="utf-8")
    print(f"Wrote {written}")


if __name__ == "__main__":
    main()
