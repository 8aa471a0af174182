"""Where a model that the library loads or trains is put."""

import torch


def chosen(device: str | torch.device | None) -> torch.device:
    """The device, checked; by default a CUDA GPU if there is one, and otherwise the CPU."""
    try:
        place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=place)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(
            f"The device {device!r} cannot be used: {str(error).splitlines()[0]}"
        ) from None
    return place
