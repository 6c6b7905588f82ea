"""Builds the project's torch_wheel. Only an editable install leaves anything of Bazel's behind."""

import contextlib
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .calling_environment import find_torch
from .progress import run_with_progress
from .project_table import project_flags, read_pyproject

ConfigSettings = Mapping[str, str | list[str]]

# The back end's wheel has a copy of tools/bazel and of all that it reads. A checkout has no copy.
HERE = Path(__file__).resolve().parent
LAUNCHER = HERE / "launcher" if (HERE / "launcher").is_dir() else HERE.parents[2]
FLAG = "--@rules_pytorch//rules/config:"
SOURCE_ARCHIVE_FLAG = "--@rules_pytorch//rules/private/shipping:source_archive=yes"
FLAG_OF_VARIABLE = {"PYTORCH_ROCM_ARCH": "rocm_archs", "TORCH_CUDA_ARCH_LIST": "cuda_archs"}
ISOLATION = {"PYTHONNOUSERSITE", "PYTHONPATH"}


def tool_table() -> dict[str, Any]:
    table: dict[str, Any] = read_pyproject().get("tool", {}).get("rules_pytorch", {})
    if not isinstance(table.get("wheel"), str):
        sys.exit('pyproject.toml must name a torch_wheel: [tool.rules_pytorch] wheel = "//:wheel".')
    return table


def bazel_program() -> list[str]:
    own = (LAUNCHER / ".bazelversion").read_text().strip()
    asked = Path(".bazelversion")
    wanted = asked.read_text().strip() if asked.exists() else own
    if wanted == own:
        return [sys.executable, str(LAUNCHER / "tools" / "bazel")]
    if program := shutil.which("bazelisk") or shutil.which("bazel"):
        return [program]
    sys.exit(
        f"The project's .bazelversion asks for Bazel {wanted}, and only {own} can be installed"
        " for you. Put Bazelisk, or that Bazel, on PATH."
    )


def stack_flags(stacks: Mapping[str, str]) -> list[str]:
    version = f"3.{sys.version_info.minor}"
    if version not in stacks:
        sys.exit(f"This project is for Python {', '.join(stacks)}, and this is Python {version}.")
    return [f"{FLAG}stack={stacks[version]}", "--repo_env=PYTORCH_PYTHON="]


def torch_flags(stacks: Mapping[str, str] | None = None) -> list[str]:
    """A project that names stacks is built with its own Python and torch, whoever calls."""
    flags = [
        f"{FLAG}{name}={os.environ[v]}" for v, name in FLAG_OF_VARIABLE.items() if os.getenv(v)
    ]
    if stacks:
        return flags + stack_flags(stacks)
    torch = find_torch()
    if not torch:
        print(
            "This environment has no torch. Building against the project's pinned one.", flush=True
        )
        return flags
    print(f"Building against torch {torch.version} of {torch.python}.", flush=True)
    flags += [f"--repo_env=PYTORCH_PYTHON={torch.python}", f"{FLAG}accelerator={torch.accelerator}"]
    return flags


def given_flags(settings: ConfigSettings) -> list[str]:
    given = settings.get("bazel-flags", [])
    return [
        word
        for text in ([given] if isinstance(given, str) else given)
        for word in shlex.split(text)
    ]


def only_output(events: Path, target: str, suffix: str) -> str:
    """Returns its path from the execution root."""
    sets = [
        json.loads(line).get("namedSetOfFiles", {}) for line in events.read_bytes().splitlines()
    ]
    files = [file for each in sets for file in each.get("files", [])]
    if len(files) != 1 or not files[0]["name"].endswith(suffix):
        sys.exit(f"[tool.rules_pytorch] wheel names {target}, which is not one torch_wheel.")
    return "/".join([*files[0].get("pathPrefix", []), files[0]["name"]])


def bazel_environment() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in ISOLATION}
    # The rules fetch with `python3`, which the machine may lack, or have in too old a version.
    folders = [os.path.dirname(sys.executable), *os.get_exec_path()]
    return environment | {"PATH": os.pathsep.join(folders)}


def build_flags(table: dict[str, Any], settings: ConfigSettings) -> list[str]:
    # The sandbox would hide /tmp, where the environment or the project may lie.
    flags = ["--sandbox_add_mount_pair=/tmp", "--curses=no", "--show_progress_rate_limit=5"]
    flags += [*project_flags(), *torch_flags(table.get("stacks"))]
    return [*flags, *given_flags(table), *given_flags(settings)]


def write_editable_wheel(folder: Path, settings: ConfigSettings) -> None:
    """Uses the workspace's own server and output base, which the install links to."""
    table = tool_table()
    label = table["wheel"]
    target = (label if ":" in label else f"{label}:{label.rpartition('/')[2]}") + ".develop"
    # pip and uv put a new folder on PATH each time, for which Bazel would compile everything again.
    command = [*bazel_program(), "run", "--incompatible_strict_action_env"]
    command += [*build_flags(table, settings), "--", target, f"--wheel-folder={folder}"]
    if run_with_progress(command, bazel_environment()):
        sys.exit(f"Bazel could not run {target}. Its messages are above.")


@contextlib.contextmanager
def built_file(output_group: str, settings: ConfigSettings) -> Iterator[Path]:
    """Gives the target's one file of that group, which lasts as long as the context."""
    table = tool_table()
    target = table["wheel"]
    # uv builds in a new folder each time, so Bazel's usual output bases would pile up.
    with tempfile.TemporaryDirectory(prefix="rules_pytorch_") as scratch:
        events, output_base = Path(scratch, "events.json"), Path(scratch, "output")
        command = [*bazel_program(), "--batch", f"--output_base={output_base}", "build"]
        command += [f"--output_groups={output_group}", f"--build_event_json_file={events}"]
        command += ["--experimental_convenience_symlinks=ignore"]
        if output_group == "contents" or Path("PKG-INFO").exists():
            command.append(SOURCE_ARCHIVE_FLAG)
        command += build_flags(table, settings)
        if run_with_progress([*command, "--", target], bazel_environment()):
            sys.exit(f"Bazel could not build {target}. Its messages are above.")
        path = only_output(events, target, ".whl" if output_group == "default" else ".json")
        yield next(
            file for root in output_base.glob("execroot/*") if (file := root / path).exists()
        )
