"""Prints, as JSON, what the running Python environment has installed."""

import importlib.metadata
import importlib.util
import json
import re
import runpy
import sys
from pathlib import Path

from probe_python import linked_libraries
from setup_error import SetupError, run_main

# A wheel has these in torch/include. A distribution keeps them with the headers of everything else.
HEADERS = [
    "ATen",
    "absl",
    "c10",
    "caffe2",
    "cpuinfo.h",
    "dnnl*",
    "fmt",
    "gflags",
    "glog",
    "google",
    "nlohmann",
    "oneapi",
    "pybind11",
    "sleef.h",
    "tensorpipe",
    "torch",
]
# For @pytorch//:numpy_headers and @pytorch//:nanobind.
OTHER_CODE = ["nanobind", "numpy/_core/include", "numpy/core/include"]


def distribution_headers(folder: Path, libraries: Path) -> dict[str, Path]:
    for prefix in [*libraries.parents, Path(sys.prefix)]:
        if (prefix / "include" / "ATen").is_dir():
            found = [path for name in HEADERS for path in (prefix / "include").glob(name)]
            found += folder.parent.glob("pybind11/include/pybind11")
            return {path.name: path for path in [*found, *folder.glob("include/*")]}
    raise SetupError(
        f"The torch in {folder} has no C++ headers, there or in the include folder beside"
        f" {libraries}. Install them (conda-forge's libtorch, Debian's libtorch-dev)."
    )


def build_files(folder: Path, libraries: Path) -> dict[str, Path]:
    """What builds need, by the path that it has in a wheel."""
    files = {"torch/utils/hipify": folder / "utils" / "hipify", "nvidia": folder.parent / "nvidia"}
    if (folder / "include" / "ATen").is_dir() and not (folder / "include" / "ATen").is_symlink():
        files["torch/include"] = folder / "include"
    else:
        headers = distribution_headers(folder, libraries)
        files |= {f"torch/include/{name}": path for name, path in headers.items()}
    if libraries == folder / "lib":
        files["torch/lib"] = libraries
    else:
        for place in (folder / "lib", libraries):
            found = [*place.glob("libtorch*.so"), *place.glob("libc10*.so")]
            files |= {f"torch/lib/{path.name}": path for path in found}
    for name in OTHER_CODE:
        spec = importlib.util.find_spec(name.partition("/")[0])
        if spec and spec.origin:
            files[name] = Path(spec.origin).parents[1] / name
    return {name: path for name, path in files.items() if path.exists()}


def main() -> None:
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        raise SetupError(
            f"The environment of {sys.executable} has no torch. Install torch 2.11 or later there,"
            " or leave out `environment` and PYTORCH_PYTHON to use the pinned one."
        )
    folder = Path(spec.origin).parent
    linked = linked_libraries(list(folder.glob("_C.*.so")))
    loaded_from = [path.parent for name, path in linked.items() if name.startswith("libtorch_cpu.")]
    is_wheel = not loaded_from or loaded_from[0].resolve() == (folder / "lib").resolve()
    libraries = folder / "lib" if is_wheel else loaded_from[0].resolve()
    cxx_runtime = linked.get("libstdc++.so.6", Path("/")).resolve().parent
    names = {distribution.name for distribution in importlib.metadata.distributions()}
    description = {
        "site": str(folder.parent),
        "build_files": {name: str(path) for name, path in build_files(folder, libraries).items()},
        "library_folder": str(libraries),
        "cxx_runtime_folder": str(libraries) if cxx_runtime == libraries else "",
        "torch_version": str(runpy.run_path(str(folder / "version.py"))["__version__"]),
        "distributions": sorted({re.sub(r"[-_.]+", "-", name).lower() for name in names if name}),
    }
    print(json.dumps(description, ensure_ascii=False))


if __name__ == "__main__":
    run_main(main)
