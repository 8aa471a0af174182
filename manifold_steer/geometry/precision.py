"""Where geometry is computed: in float64 on the CPU, or on a copy that lies beside a model."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

Device = torch.device | str


def on_host(tensor: Tensor) -> Tensor:
    """The tensor in float64 on the CPU."""
    return moved(tensor, "cpu", torch.float64)


def moved(tensor: Tensor, device: Device, dtype: torch.dtype) -> Tensor:
    """As `Tensor.to`, but float64 never touches a device that was not asked for it.

    Apple's GPUs have no float64, so the order of the move and the cast matters.
    """
    if dtype == torch.float64:
        return tensor.to(device).to(dtype)
    return tensor.to(dtype).to(device)


def without_autocast(like: Tensor) -> AbstractContextManager[object]:
    """Keeps a caller's autocast from rounding products of such tensors to half precision."""
    device_type = like.device.type
    if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
        return torch.autocast(device_type, enabled=False)
    return nullcontext()
