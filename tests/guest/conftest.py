import sys
from unittest import mock

sys.modules["_torch_deploy_native"] = mock.Mock(**{"ask_host.return_value": None})
