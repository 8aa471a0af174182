"""One vector for each input at each layer, for scores and probes."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from manifold_steer.manifolds.manifold import as_list
from manifold_steer.running.adapter import Adapter, Layer
from manifold_steer.running.runner import capture


def features(adapter: Adapter, inputs: Any, layers: Sequence[Layer] | None) -> dict[Layer, Tensor]:
    """See `manifold_steer.features`."""
    if layers is None:
        layers = [*adapter.named_sites, *range(adapter.depth)]
    layers, pooling = adapter.checked_layers(layers), adapter.pooling()
    activations, _ = capture(pooling, pooling.encode(as_list(inputs), None), layers)
    return {layer: h.float() for layer, h in zip(layers, activations, strict=True)}
