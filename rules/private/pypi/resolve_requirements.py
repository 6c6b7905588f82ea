"""Asks pip which wheels a requirements file needs, with the torch that an accelerator needs."""

import hashlib
import json
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from pinned_pip import PYTORCH_PROJECTS, option_line, platform_options, pytorch_index, run_pip
from processors import portable_platforms
from requirements_file import Address, RequirementsFile, file_name
from setup_error import SetupError

NVCC_WHEELS = ["nvidia-cuda-cccl", "nvidia-cuda-crt", "nvidia-cuda-nvcc", "nvidia-nvvm"]


@dataclass
class Wheel:
    version: str
    extras: set[str]
    url: str
    # "" until the wheel is downloaded, if its link has none.
    sha256: str
    # Only if a requirement names it by one.
    address: Address | None


class UnresolvedError(SetupError):
    pass


def read_report(report: list[dict[str, Any]]) -> dict[str, Wheel]:
    wheels = {}
    for item in report:
        name, source = canonicalize_name(item["metadata"]["name"]), item["download_info"]
        if not file_name(source["url"]).endswith(".whl"):
            raise SetupError(
                f"{name} would have to be built from source. Remove any --no-binary, or make a"
                " wheel with `pip wheel`, and name that."
            )
        wheels[name] = Wheel(
            version=item["metadata"]["version"],
            extras=set(map(canonicalize_name, item.get("requested_extras", []))),
            url=source["url"],
            sha256=source["archive_info"].get("hashes", {}).get("sha256", ""),
            address=source["url"].partition("#")[0] if item["is_direct"] else None,
        )
    return wheels


def ask_pip(lines: list[str], constraints: list[str], processor: str) -> dict[str, Wheel]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "kept.txt").write_text("\n".join(constraints))
        arguments = ["install", "--dry-run", "--ignore-installed", f"--target={scratch / 'unused'}"]
        arguments += [f"--report={scratch / 'report.json'}", f"--constraint={scratch / 'kept.txt'}"]
        arguments += platform_options(portable_platforms(processor))
        result = run_pip(arguments, lines, scratch, processor)
        if result.returncode:
            conflict = "".join(result.stdout.partition("The conflict is caused by:")[1:])
            raise UnresolvedError(
                f"pip could not resolve the requirements to wheels for {processor}.\n"
                f"{result.stderr}{conflict}"
            )
        return read_report(json.loads((scratch / "report.json").read_text())["install"])


def downloaded_sha256(url: str, options: list[str], processor: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["download", "--no-deps", f"--dest={folder}"]
        arguments += platform_options(portable_platforms(processor))
        result = run_pip(arguments, [*map(option_line, options), url], Path(folder), processor)
        if result.returncode:
            raise SetupError(f"pip could not fetch {file_name(url)} to hash it.\n{result.stderr}")
        with next(Path(folder).glob("*.whl")).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


class Resolver:
    """Keeps the versions in `kept`, as far as the requirements still allow them."""

    def __init__(self, requirements: RequirementsFile, kept: dict[str, str]) -> None:
        self.requirements, self.kept = requirements, kept
        self.processor = requirements.processor

    def resolve(self, accelerator: str) -> dict[str, Wheel]:
        wheels = self._for_accelerator(accelerator)
        for entry in self.requirements.entries:
            # As the user wrote it: pip's report has it absolute, and with its variables filled in.
            if entry.address and (wheel := wheels.get(canonicalize_name(entry.requirement.name))):
                wheel.address = entry.address
        for wheel in wheels.values():
            options = self.requirements.index_options
            wheel.sha256 = wheel.sha256 or downloaded_sha256(wheel.url, options, self.processor)
        return wheels

    def _for_accelerator(self, accelerator: str) -> dict[str, Wheel]:
        wheels = self._keeping_versions([])
        torches = {name: wheels[name].version for name in PYTORCH_PROJECTS if name in wheels}
        if accelerator and "torch" not in torches:
            raise SetupError(f"{self.requirements.files[0]} does not require torch. Add it.")
        if accelerator == "cpu" and "+" not in torches["torch"]:
            try:
                return self._with_torches({n: v.split("+")[0] + "+cpu" for n, v in torches.items()})
            except UnresolvedError:
                lacking = f"No index has torch {torches['torch']}+cpu for {self.processor}"
                print(f"{lacking}, so the cpu lock has the CUDA build.", file=sys.stderr)
        if accelerator == "cuda":
            if torches["torch"].endswith("+cpu"):
                wheels = self._with_torches({n: v.split("+")[0] for n, v in torches.items()})
            return self._with_nvcc(wheels)
        return wheels

    def _with_torches(self, versions: dict[str, str]) -> dict[str, Wheel]:
        self.kept = {name: version for name, version in self.kept.items() if name not in versions}
        return self._keeping_versions([f"{name}==={version}" for name, version in versions.items()])

    def _with_nvcc(self, wheels: dict[str, Wheel]) -> dict[str, Wheel]:
        # The wheels of CUDA 12 have other names, and no nvcc among them.
        if "nvidia-cuda-runtime" not in wheels:
            return wheels
        release = ".".join(wheels["nvidia-cuda-runtime"].version.split(".")[:2])
        self.kept |= {name: wheel.version for name, wheel in wheels.items()}
        lines = [f"{name}==={wheels[name].version}" for name in PYTORCH_PROJECTS if name in wheels]
        lines += [f"{name}=={release}.*" for name in NVCC_WHEELS if name not in wheels]
        return self._keeping_versions(lines)

    def _keeping_versions(self, lines: list[str]) -> dict[str, Wheel]:
        kept = dict(self.kept)
        while True:
            try:
                return self._from_any_index(lines, [f"{n}==={v}" for n, v in kept.items()])
            except UnresolvedError as error:
                if not kept:
                    raise
                blamed = kept.keys() & re.findall(r"\(constraint\) ([\w-]+)===", str(error))
                kept = {name: kept[name] for name in kept if blamed and name not in blamed}

    def _from_any_index(self, lines: list[str], constraints: list[str]) -> dict[str, Wheel]:
        """The user's sources come first. PyTorch's index is asked for its own projects alone."""
        own = [option_line(f"--requirement={self.requirements.files[0]}"), *lines]
        try:
            return ask_pip(own, constraints, self.processor)
        except UnresolvedError:
            asked = [str(entry.requirement) for entry in self.requirements.entries]
            pattern = rf"^({'|'.join(PYTORCH_PROJECTS)})\b[^-;\n]*\+([\w.]+)"
            builds = re.findall(pattern, "\n".join(asked + lines + constraints), re.MULTILINE)
            if not builds or "--no-index" in self.requirements.index_options:
                raise
        pages = [f"--find-links={pytorch_index(local)}/{name}/" for name, local in builds]
        return ask_pip([*own, *map(option_line, pages)], constraints, self.processor)
