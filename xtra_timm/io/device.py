"""Choosing the device that a model runs on."""

import torch

from ..errors import XtraError


def resolve_device(device: str | torch.device | None) -> torch.device:
    """The named device, or else a GPU if there is one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        return accelerator or torch.device("cpu")
    try:
        device = torch.device(device)
    except RuntimeError:
        raise XtraError(f"{device!r} is not a device. Examples: cpu, cuda, cuda:1, mps.") from None
    if device.type != "cpu" and (
        accelerator is None
        or accelerator.type != device.type
        or (device.index or 0) >= torch.accelerator.device_count()
    ):
        raise XtraError(f"There is no device {device} on this machine.")
    return device
