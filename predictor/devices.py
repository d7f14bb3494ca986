"""From the ways in which users name a GPU to a device."""

import os

from .device import Device, device_in_file, named_device
from .driver import current_device
from .errors import require_type
from .files import PathLike

DeviceLike = Device | PathLike


def get_device(device: DeviceLike) -> Device:
    """The GPU that `device` names.

    That is a product ("h100"), a name as a driver prints it, a bare arch ("gfx1201"), the path of a `.toml` file, or
    "auto" for PyTorch's current GPU. A `Device` is returned as it is.
    """
    if isinstance(device, Device):
        return device
    if isinstance(device, str) and not device.endswith(".toml"):
        return current_device() if device == "auto" else named_device(device)
    require_type("device", device, str | os.PathLike, "a name, the path of a .toml file, or a Device")
    return device_in_file(device)
