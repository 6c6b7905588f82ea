"""Makes an editable install of a torch_wheel.

The wheel's files become a folder of links, to the sources and to Bazel's outputs. A .pth file puts
that folder on the path, so that editors and type checkers see it too.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import editable_finder
import pip
from linked_file import ELF_MAGIC, Linked, as_linked
from setup_error import SetupError, run_main
from write_wheel import by_name_in_wheel, placed_sources, read_description, write_wheel

PURELIB = "import sysconfig; print(sysconfig.get_path('purelib'))"


def lasting(path: Path) -> Path:
    """The execution root's links to the sources last only until the next build."""
    if path.parts[0] == "bazel-out":
        return path.absolute()
    if path.parts[0] == "external":
        return Path.cwd().parents[1] / path
    return Path(os.environ["BUILD_WORKSPACE_DIRECTORY"], path)


def read_library(path: Path) -> Linked | None:
    with path.open("rb") as file:
        return as_linked(path.read_bytes()) if file.read(len(ELF_MAGIC)) == ELF_MAGIC else None


def library_folders(libraries: dict[str, Linked], carriable: list[str]) -> dict[str, Path]:
    """Returns Bazel's folders of shared libraries, by the places where they are looked for."""
    folders = {each[each.index("/_solib_") :]: each for each in map(os.path.dirname, carriable)}
    return {
        os.path.normpath(entry.replace("$ORIGIN", os.path.dirname(name) or ".")): Path(folder)
        for name, library in libraries.items()
        for entry in library.search_path()
        for end, folder in folders.items()
        if entry.startswith("$ORIGIN") and entry.endswith(end)
    }


def write_links(root: Path, links: dict[str, Path]) -> Path:
    """Returns the folder that the names count from. It lies deep enough for those with `..`."""
    shutil.rmtree(root, ignore_errors=True)
    folder = root.joinpath(*["site"] * max([1, *(name.split("/").count("..") for name in links)]))
    for name, target in links.items():
        link = Path(os.path.normpath(folder / name))
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(lasting(target))
    return folder


def finder_module(
    folder: Path, files: dict[str, Path], libraries: dict[str, Linked], description: dict[str, Any]
) -> str:
    site = description["site"] + "/"
    of_torch = [each.removeprefix(site) for each in description["linking"]["torch_libraries"]]
    modules = {
        name.partition(".")[0].replace("/", "."): (
            str(folder / name),
            [each for each in of_torch if os.path.basename(each) in library.needed()],
        )
        for name, library in libraries.items()
        if name.endswith(".so") and os.path.basename(name).partition(".")[0].isidentifier()
    }
    packages = {
        os.path.dirname(name).replace("/", "."): str(folder / name)
        for name in files
        if name.endswith("/__init__.py")
    }
    finder = f"Finder({modules!a}, {packages!a}, {description['label']!a})"
    return f"{Path(editable_finder.__file__).read_text()}\n\ninstall({finder})\n"


def write_editable_wheel(description: dict[str, Any], wheel_folder: Path) -> Path:
    """The current folder must be the execution root."""
    site, name = description["site"] + "/", f"{description['stem']}-{description['tag']}"
    sources = placed_sources(description)
    files = {p.removeprefix(site): path for p, path in sources.items() if p.startswith(site)}
    libraries = {place: each for place, path in files.items() if (each := read_library(path))}
    links = files | library_folders(libraries, description["linking"]["carriable"])
    # In the output base, where `bazel clean` leaves it.
    folder = write_links(Path.cwd().parents[1] / "editable" / name, links)

    hook = "_editable_" + description["stem"].partition("-")[0]
    placed = {
        place: path.read_bytes() for place, path in sources.items() if not place.startswith(site)
    }
    placed[f"{site}{hook}.py"] = finder_module(folder, files, libraries, description).encode()
    placed[f"{site}{hook}.pth"] = os.fsencode(f"{folder}\nimport {hook}\n")
    wheel = wheel_folder / f"{name}.whl"
    write_wheel(wheel, by_name_in_wheel(placed, description), description)
    return wheel


def users_environment() -> dict[str, str]:
    """Without what our launcher has set for its own Python."""
    ours = ("PYTHONNOUSERSITE", "PYTHONPATH", "PYTHONUSERBASE", "RULES_PYTORCH_LAUNCH_")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}


def install(python: str, wheel: Path, stem: str, options: list[str]) -> None:
    """With our own pip, since uv's environments have none."""

    def run(*arguments: str) -> bytes:
        command = [python, *arguments]
        try:
            folder = os.environ["BUILD_WORKING_DIRECTORY"]
            return subprocess.check_output(command, cwd=folder, env=users_environment())
        except OSError as error:
            raise SetupError(f"Cannot run the Python {python}: {error.strerror}.") from error
        except subprocess.CalledProcessError as error:
            raise SetupError(
                f"Could not install {wheel.name} with {python}. If that has another Python or"
                " torch than the workspace, give Bazel --repo_env=PYTORCH_PYTHON= and its path."
            ) from error

    command = [pip.__path__[0], "install", "--disable-pip-version-check", str(wheel), *options]
    # The first brings the requirements. It would keep an earlier install of the same version.
    for more in ([], ["--force-reinstall", "--no-deps"]):
        run(*command, *more)
    # PEP 610: `pip list` and `pip freeze` then show the workspace.
    origin = Path(os.fsdecode(run("-c", PURELIB)).strip(), f"{stem}.dist-info/direct_url.json")
    if origin.exists():
        url = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"]).as_uri()
        origin.write_text(json.dumps({"dir_info": {"editable": True}, "url": url}))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="bazel run NAME.develop --",
        description=__doc__,
        epilog="Options after the Python go to pip, such as --no-deps.",
        allow_abbrev=False,
    )
    parser.add_argument("--wheel-folder", type=Path, help="only write the editable wheel there")
    parser.add_argument("python", nargs="?", help="the Python of the environment to install into")
    # The launcher passes the first argument.
    given, options = parser.parse_known_args(sys.argv[2:])
    if "BUILD_WORKSPACE_DIRECTORY" not in os.environ:
        sys.exit("Start this with `bazel run`, which tells it where the workspace is.")
    if not given.python and not given.wheel_folder:
        parser.error("name the Python to install into, such as .venv/bin/python")

    path = Path(sys.argv[1]).resolve()
    os.chdir(next(each for each in path.parents if each.name == "bazel-out").parent)
    description = read_description(path)
    if given.wheel_folder:
        folder = Path(os.environ["BUILD_WORKING_DIRECTORY"], given.wheel_folder)
        write_editable_wheel(description, folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        wheel = write_editable_wheel(description, Path(scratch))
        install(given.python, wheel, description["stem"], options)
    print(
        f"Installed {description['stem']}. After an edit to C++: bazel build {description['label']}"
    )


if __name__ == "__main__":
    run_main(main)
