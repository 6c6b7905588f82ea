"""Gives a Python that launcher.sh starts the same packages as an embedded interpreter has."""

import os
import site
import sys


def _folders(name: str, root: str = "") -> list[str]:
    paths = filter(None, os.environ.get("RULES_PYTORCH_LAUNCH_" + name, "").split(":"))
    return [os.path.abspath(os.path.join(root, path)) for path in paths]


_root = os.environ.get("RULES_PYTORCH_LAUNCH_ROOT", "")
_imports = _folders("IMPORTS", _root)
_sites = list(filter(os.path.isdir, _folders("PACKAGES") or _folders("SITES", _root)))
_stdlib = os.path.dirname(os.__file__)
_own = {*_imports, *_sites, _stdlib, _stdlib + "/lib-dynload"}
_hook = os.path.dirname(__file__)

# What the launcher inherited comes last, so that it cannot replace a pinned package.
_inherited = [f for f in _folders("INHERITED") if f in sys.path and f not in _own and f != _hook]
_foreign = {*site.getsitepackages(), *_inherited, _hook} - _own
sys.path[:] = [f for f in _imports if f not in sys.path] + [
    f for f in sys.path if f not in _foreign
]
for _folder in _sites:
    site.addsitedir(_folder)
sys.path += _inherited

# The programs of the lock's wheels, such as ninja, come before the machine's.
for _folder in reversed(_sites):
    _programs = os.path.normpath(_folder + "/../../../bin")
    _path = os.get_exec_path()
    if os.path.exists(_programs + "/rules_pytorch_python") and _programs not in _path:
        os.environ["PATH"] = os.pathsep.join([_programs, *_path])
        os.environ["RULES_PYTORCH_SCRIPT_PYTHON"] = sys.executable
