"""Steering a model while the user's own code runs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from manifold_steer.manifolds.manifold import Manifold, per_row
from manifold_steer.running.adapter import Adapter


@contextmanager
def steering(
    adapter: Adapter,
    manifold: Manifold,
    to: Any,
    write: str | None,
    positions: Any,
    axis: int | str | None,
) -> Iterator[None]:
    """See `manifold_steer.steering`."""
    many = isinstance(positions, str) and positions in ("generated", "all")
    write = write or ("shift" if many else "subspace")
    if many and write != "shift":
        raise ValueError(
            f'positions="{positions}" needs write="shift": pinning every token to one point '
            "makes text loop."
        )
    if positions is None and (positions := manifold.position) == "marked":
        raise ValueError('This manifold was fitted at a word. Name it: positions="[[May]]".')
    layer = manifold.site(adapter, text=True)
    index = manifold.space.axis(axis)
    goals = manifold.space.several(to, index).reshape(-1, manifold.space.domain.ndim)
    # A dry run, so that a bad target or write is refused before the model is touched.
    manifold.moved(manifold.subspace.mean.expand(len(goals), -1), goals, write, index)
    calls = 0

    def change(activations: Tensor, rows: Tensor, batch: int) -> Tensor:
        nonlocal calls
        calls += 1
        u = per_row(goals, batch, "targets in `to`")[rows.cpu()]
        return manifold.moved(activations, u, write, index)

    with adapter.intervene(layer, positions, change):
        yield
    if not calls:
        raise RuntimeError(
            f"Layer {layer} of {adapter.name} never ran inside the block, so nothing was steered."
        )
