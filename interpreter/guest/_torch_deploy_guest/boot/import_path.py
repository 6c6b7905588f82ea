"""Sets sys.path, and checks that the torch on it fits this Python."""

import importlib.machinery
import importlib.util
import os
import site
import sys


def set_import_path(folders: list[str], sites: list[str]) -> None:
    """`folders` come before the standard library, and `sites` after it, with their .pth files."""
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    for folder in sites:
        site.addsitedir(folder)
    # The programs of the lock's wheels, such as ninja, come before the machine's.
    for folder in reversed(sites):
        programs, path = os.path.normpath(folder + "/../../../bin"), os.get_exec_path()
        if os.path.exists(programs + "/rules_pytorch_python") and programs not in path:
            os.environ["PATH"] = os.pathsep.join([programs, *path])
            os.environ["RULES_PYTORCH_SCRIPT_PYTHON"] = sys.executable


def start_like_host(host_paths: list[str]) -> None:
    """The part of site.main() that is the same for every pool."""
    for name, _, path in (entry.partition("=") for entry in host_paths):
        setattr(sys, name, path)
    site.PREFIXES[:] = [sys.prefix, sys.exec_prefix]
    site.setquit()
    site.setcopyright()
    site.sethelper()


def check_torch_fits() -> None:
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        return
    folder = os.path.dirname(spec.origin)
    natives = [n for n in os.listdir(folder) if n.startswith("_C.") and n.endswith(".so")]
    if natives and not {"_C" + s for s in importlib.machinery.EXTENSION_SUFFIXES} & set(natives):
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        raise ImportError(
            f"The torch in {folder} is for another Python ({natives[0]}), and this program embeds"
            f" Python {version}. Use packages for {version}, or build with their Python."
        )
