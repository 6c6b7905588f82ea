import os
import sys
from unittest import mock

STDLIB = os.path.dirname(os.__file__)

sys.modules["_torch_deploy_native"] = mock.Mock(**{"ask_host.return_value": None})
sys.modules["_torch_deploy_importer"] = mock.Mock(
    FOLDERS=(STDLIB,), FROZEN_FOLDER=f"{STDLIB}/frozen", names_in=os.listdir
)
