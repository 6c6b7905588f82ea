"""Builds the project's torch_wheel with a Bazel that leaves nothing behind."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

from .calling_environment import find_torch

ConfigSettings = Mapping[str, str | list[str]]

LAUNCHER = Path(__file__).parent / "launcher"
FLAG = "--@rules_pytorch//rules/config:"
FLAG_OF_VARIABLE = {"PYTORCH_ROCM_ARCH": "rocm_archs", "TORCH_CUDA_ARCH_LIST": "cuda_archs"}
ISOLATION = {"PYTHONNOUSERSITE", "PYTHONPATH"}


def wheel_target() -> str:
    project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))
    target = project.get("tool", {}).get("rules_pytorch", {}).get("wheel")
    if not isinstance(target, str):
        sys.exit('pyproject.toml must name a torch_wheel: [tool.rules_pytorch] wheel = "//:wheel".')
    return target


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


def torch_flags() -> list[str]:
    flags = [
        f"{FLAG}{name}={os.environ[v]}" for v, name in FLAG_OF_VARIABLE.items() if os.getenv(v)
    ]
    torch = find_torch()
    if not torch:
        print(
            "This environment has no torch. Building against the project's pinned one.", flush=True
        )
        return flags
    print(f"Building against torch {torch.version} of {torch.python}.", flush=True)
    flags += [f"--repo_env=PYTORCH_PYTHON={torch.python}", f"{FLAG}accelerator={torch.accelerator}"]
    return flags


def users_flags(settings: ConfigSettings) -> list[str]:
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


@contextlib.contextmanager
def built_file(output_group: str, settings: ConfigSettings) -> Iterator[Path]:
    """Gives the target's one file of that group, which lasts as long as the context."""
    target = wheel_target()
    # uv builds in a new folder each time, so Bazel's usual output bases would pile up.
    with tempfile.TemporaryDirectory(prefix="rules_pytorch_") as scratch:
        events, output_base = Path(scratch, "events.json"), Path(scratch, "output")
        command = [*bazel_program(), "--batch", f"--output_base={output_base}", "build"]
        command += [f"--output_groups={output_group}", f"--build_event_json_file={events}"]
        command += ["--experimental_convenience_symlinks=ignore"]
        # The sandbox would hide /tmp, where the environment or the project may lie.
        command += ["--sandbox_add_mount_pair=/tmp"]
        command += [*torch_flags(), *users_flags(settings), "--", target]
        environment = {name: value for name, value in os.environ.items() if name not in ISOLATION}
        if subprocess.run(command, env=environment, check=False).returncode:
            sys.exit(f"Bazel could not build {target}. Its messages are above.")
        path = only_output(events, target, ".whl" if output_group == "default" else ".json")
        yield next(
            file for root in output_base.glob("execroot/*") if (file := root / path).exists()
        )
