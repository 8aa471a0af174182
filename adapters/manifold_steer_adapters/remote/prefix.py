"""Replay on a model that the server has spread over several GPUs.

Whatever the sandbox sends arrives on the model's first GPU, so the later blocks could not use their
cache. There, the prompts run again in front of the tails, from the first site up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from manifold_steer_adapters import hooks


def is_spread(cache: Any, first_device: torch.device) -> bool:
    """Whether some of a cache is on another device."""
    held = [x for layer in cache.layers for x in vars(layer).values()]
    return any(isinstance(x, Tensor) and x.device != first_device for x in held)


@dataclass(frozen=True)
class Prefix:
    """The pass that filled a cache, kept to be run in that cache's place."""

    inputs: dict[str, Any]
    activations: Tensor  # [row, slot, width], at the first site

    @property
    def length(self) -> int:
        return self.activations.shape[1]

    def before_inputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """The arguments of one pass with no cache, over the prefix and then these inputs."""
        joined = {
            name: torch.cat([self.inputs[name], inputs[name]], dim=1)
            for name in ("input_ids", "position_ids")
        }
        mask = _joined_mask(self.inputs["attention_mask"], inputs["attention_mask"])
        return joined | {"attention_mask": mask, "use_cache": False}

    def before_tails(self, output: Any) -> Any:
        """What a skipped block gives for the whole pass, from what it gives for the tails."""
        return hooks.with_hidden(output, torch.cat([self.activations, hooks.hidden(output)], dim=1))

    def on_tails(self, function: Callable[[Any], Any], output: Any) -> Any:
        """Apply a function to the part of a block's output that follows the prefix."""
        whole = hooks.hidden(output)
        tails = hooks.hidden(function(hooks.with_hidden(output, whole[:, self.length :])))
        return hooks.with_hidden(output, torch.cat([whole[:, : self.length], tails], dim=1))


def _joined_mask(first: Any, later: Any) -> Any:
    """Each is an additive mask `[row, 1, query, key]`, or a dict of one for each type of layer."""
    if isinstance(later, dict):
        return {
            name: _joined_mask(first[name] if isinstance(first, dict) else first, mask)
            for name, mask in later.items()
        }
    unseen = torch.finfo(first.dtype).min
    first = torch.nn.functional.pad(first, (0, later.shape[2]), value=unseen)
    return torch.cat([first, later], dim=2)
