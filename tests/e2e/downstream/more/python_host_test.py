import sysconfig
from pathlib import Path

import torch_deploy
from server import model


def test_a_guest_runs_the_workspaces_code():
    with torch_deploy.Pool(interpreters=1) as pool:
        assert pool.submit(model.norm, 6.0, 8.0).result() == 10


def test_sysconfig_names_the_pinned_pythons_own_folders():
    assert sysconfig.get_config_var("INCLUDEPY") == sysconfig.get_path("include")
    assert list(Path(sysconfig.get_config_var("LIBDIR")).glob("libpython*"))
