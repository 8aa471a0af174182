"""Which model a manifold belongs to, and the refusal to use it on another."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from manifold_steer.concepts.concept import Position
from manifold_steer.running import check
from manifold_steer.running.adapter import Adapter, Item, Layer
from manifold_steer.running.runner import capture

_OVERRIDE = "Fit it again on this model, or use `manifold.unchecked()` if you mean it."


@dataclass(frozen=True, eq=False)
class Provenance:
    """The adapter's description of the model, and one example with its activation.

    Names are unreliable, since one model goes by several and a fine-tune may keep its base's. So
    the test is whether the model reproduces that activation.
    """

    facts: dict[str, str]
    text: str | None  # the example as it was typed, if it was text
    example: Item
    activation: Tensor  # [width]
    spread: float  # the examples' root mean square distance from their mean

    def remember(self, adapter: Adapter) -> None:
        check.remembered(adapter)[self._key] = _updates(adapter)

    @property
    def _key(self) -> Any:
        return tuple(self.activation[:16].tolist())

    def verify(self, adapter: Adapter, layer: Layer, position: Position, text: bool) -> None:
        """Raise unless this model's activations mean what the fitted model's did."""
        then, now = self.facts, adapter.describe()
        if then.get("weights") != now.get("weights") and "weights" in then and "weights" in now:
            raise ValueError(
                f"The manifold was fitted on {then['model']} with {then['weights']} weights, and "
                f"this is {now['model']} with {now['weights']} weights. {_OVERRIDE}"
            )
        other = ValueError(
            f"The manifold was fitted on another model ({then['model']}): this one "
            f"({now['model']}) has different activations at layer {layer}. {_OVERRIDE}"
        )
        if adapter.module is None:  # a look at a remote model would cost a place in its queue
            if (
                len({facts["model"].rstrip("/").split("/")[-1].lower() for facts in (then, now)})
                > 1
            ):
                raise other
        elif check.remembered(adapter).get(self._key) != _updates(adapter):
            try:
                items = adapter.encode([self.example.data], self.example.position)
            except ValueError as error:
                raise other from error
            activation = capture(adapter, items, [layer])[0][0][0].float()
            same_width = activation.shape == self.activation.shape
            # Half precision moves an activation by a few hundredths of the spread and its norm.
            allowed = 0.15 * self.spread + 0.02 * self.activation.norm()
            if not same_width or not torch.dist(activation, self.activation) <= allowed:
                raise other
            self.remember(adapter)
        if text and self.text is not None:
            ids = adapter.encode([self.text], position)[0].data
            if list(ids) != list(self.example.data):
                raise ValueError(
                    f"This model tokenises {self.text!r} as {list(ids)} (start token: "
                    f"{now.get('start token')}), but the manifold was fitted on "
                    f"{list(self.example.data)} (start token: {then.get('start token')}). "
                    f"Pass token ids. Or: {_OVERRIDE}"
                )


def _updates(adapter: Adapter) -> int:
    """How often the weights have changed in place, as by training or `load_state_dict`."""
    weights = () if adapter.module is None else adapter.module.parameters()
    return sum(p._version for p in weights if not p.is_inference())
