"""One vector for each input at each layer, for scores and probes."""

from collections.abc import Sequence

from torch import Tensor

from manifold_steer.concepts.values import Position
from manifold_steer.devices import cpu_by_default
from manifold_steer.running.adapter import Inputs, Model
from manifold_steer.running.capturing import capture, encode
from manifold_steer.running.registry import wrap
from manifold_steer.running.site import Layer, Site, parse_positions


@cpu_by_default
def features(
    model: Model,
    inputs: Inputs,
    layers: Layer | Sequence[Layer] | None = None,
    *,
    position: Position = None,
) -> dict[Layer, Tensor]:
    """Read the activations of many layers in one pass.

    Args:
        model: a name, a folder, or any backend's model.
        inputs: one input, or several.
        layers: blocks, counted from 0, or names such as "embed". By default all of them.
        position: which tokens to read, as `fit` spells them. Several give their mean. By default
            a language model's last token, and the mean over any other model's valid tokens.

    Returns:
        For each layer, float32 activations `[input, width]` on the CPU.

    Example:
        >>> ms.features("gpt2", ["in May", "in June"], layers=[0, 6])[6].shape
        torch.Size([2, 768])
    """
    adapter = wrap(model).for_features()
    chosen = adapter.checked_layers(adapter.layers if layers is None else layers)
    positions = parse_positions(position) or adapter.feature_positions
    sites = [Site(layer, positions) for layer in chosen]
    activations, _ = capture(adapter, encode(adapter, inputs, sites), sites)
    return {layer: x.float() for layer, x in zip(chosen, activations, strict=True)}
