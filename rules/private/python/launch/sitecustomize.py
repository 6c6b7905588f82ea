"""Gives a Python that launcher.sh starts the same packages as an embedded interpreter has."""

import os
import site
import sys

_sites = list(filter(os.path.isdir, os.environ.get("RULES_PYTORCH_SITES", "").split(":")))
_foreign = set(site.getsitepackages()) - set(_sites)
sys.path[:] = [f for f in sys.path if f not in _foreign and f != os.path.dirname(__file__)]
for _folder in _sites:
    site.addsitedir(_folder)
