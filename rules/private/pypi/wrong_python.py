"""Lies beside each native module of a wheel, and is imported only if that one does not fit."""

import re
import sys

_built_for = re.findall(r"/lib/python(3\.\d+t?)/site-packages/", __file__)[-1]
raise ImportError(
    f"{__name__} comes from a wheel of @pytorch for Python {_built_for}, but {sys.executable} is"
    f" Python {sys.version.split()[0]}. Use torch_pytest or torch_py_binary, which start the right"
    f" Python, or give this target a Python {_built_for} toolchain."
)
