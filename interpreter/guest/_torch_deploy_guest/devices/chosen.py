"""The one device of this interpreter, of the kind that its payload has."""

import importlib.util

from _torch_deploy_guest.devices.device import Device


def _payload_device() -> Device:
    # The ROCm payload has cuda.py too.
    for module, name in (("rocm", "RocmDevice"), ("cuda", "CudaDevice")):
        if importlib.util.find_spec(f"{__package__}.{module}"):
            found: Device = getattr(importlib.import_module(f"{__package__}.{module}"), name)()
            return found
    return Device()


device = _payload_device()
