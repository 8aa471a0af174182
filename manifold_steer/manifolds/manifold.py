"""A fitted manifold: frozen, and usable without the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from manifold_steer.concepts.concept import Example, Position
from manifold_steer.concepts.space import Space, Value
from manifold_steer.geometry.behavior import Behavior
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.provenance import Provenance
from manifold_steer.manifolds.task import Task
from manifold_steer.running.adapter import Adapter, Layer, Outputs
from manifold_steer.running.edits import Edit
from manifold_steer.running.runner import Sweeper


@dataclass(frozen=True, eq=False, repr=False)
class Manifold:
    """The shape of one concept at one site of one model, and of the model's outputs along it."""

    name: str
    layer: Layer
    position: Position
    space: Space
    subspace: Subspace
    spline: Spline  # from coordinates into the subspace
    centroids: Tensor  # [value, width], unprojected
    behavior: Behavior
    task: Task
    held_out: tuple[Example, ...]
    held_out_groups: tuple[int, ...]
    provenance: Provenance | None
    tuning: dict[str, Any] | None = None  # what `tune` did, if this came from it

    @property
    def values(self) -> list[Value]:
        return list(self.space.values)

    def point(self, where: Any) -> Tensor:
        """The activation `[width]` at a value or coordinate; `[n, width]` for a list of them."""
        return self.subspace.lift(self.spline(self.space.several(where))).float()

    def locate(self, activations: Any) -> Tensor:
        """Coordinates of the nearest places: `[...]` on a curve, `[..., axis]` on a surface."""
        return self.place(torch.as_tensor(activations)).squeeze(-1)

    def place(self, activations: Tensor) -> Tensor:
        """As `locate`, but always `[..., axis]`."""
        if activations.shape[-1:] != self.subspace.mean.shape:
            raise ValueError(
                f"The manifold has width {len(self.subspace.mean)}, "
                f"and these activations have shape {tuple(activations.shape)}."
            )
        if not activations.isfinite().all():
            raise ValueError("Some of the activations are NaN or infinite.")
        return self.spline.locate(self.subspace.project(activations.detach()))

    def edit(self, points: Tensor, write: str, own: Tensor | None = None) -> Edit:
        """A write of points `[1 or input, k, rank]`; "shift" needs the inputs' own coordinates."""
        anchors = self.spline(own) if write == "shift" and own is not None else None
        return Edit(write, self.subspace, points, anchors)

    def write(
        self,
        activations: Tensor,
        to: Any,
        write: str = "subspace",
        *,
        axis: int | str | None = None,
    ) -> Tensor:
        """Activations `[..., width]` moved to a value, or to one for each row of a list.

        This is the one line to use inside a hook or a trace of your own.
        """
        index = self.space.axis(axis)
        rows = (
            activations.reshape(-1, activations.shape[-1]) if activations.ndim < 2 else activations
        )
        u = per_row(self.space.several(to, index), len(rows), "targets")
        flat = rows.flatten(0, -2)
        u = u.repeat_interleave(len(flat) // len(u), dim=0)
        return self.moved(flat, u, write, index).reshape(activations.shape)

    def moved(self, activations: Tensor, u: Tensor, write: str, axis: int | None) -> Tensor:
        """Activations `[row, width]` written at coordinates `[row, axis]`."""
        own = self.place(activations) if write == "shift" or axis is not None else None
        return self.edit(self.spline(along(u, axis, own))[:, None], write, own)(activations)[:, 0]

    def read(self, outputs: Outputs) -> Tensor:
        """The coordinates `[..., axis]` that outputs express."""
        if "coordinates" in outputs:
            return outputs["coordinates"].cpu().double()
        behavior = outputs["behavior"].cpu()
        if self.task.names_values and (shares := self.task.probabilities(behavior)) is not None:
            return self.space.coordinates[shares.argmax(-1)]
        return self.behavior.locate(behavior)

    def site(self, adapter: Adapter, text: bool) -> Layer:
        """This manifold's layer, once the model has proved to be the one that it was fitted on."""
        try:
            layer = adapter.layer(self.layer)
        except ValueError as error:
            raise ValueError(f"The manifold was fitted on another model: {error}") from None
        if self.provenance:
            self.provenance.verify(adapter, layer, self.position, text)
        return layer

    def on(
        self, adapter: Adapter, inputs: Any, position: Position = None, side_effects: bool = False
    ) -> Sweeper:
        """Inputs made ready to be steered at this manifold's site."""
        inputs = as_list(inputs)
        layer = self.site(adapter, any(isinstance(x, str) for x in inputs))
        items = adapter.encode(inputs, self.position if position is None else position)
        return adapter.sweeper(items, layer, self.task.readout(side_effects))

    def unchecked(self) -> "Manifold":
        """A copy that any model of this width may use, such as a fine-tune of the fitted one."""
        return replace(self, provenance=None)

    def plot(self) -> Any:
        """A plotly figure of the manifold and its centroids, in three dimensions."""
        from manifold_steer.report.figures import shape

        return shape(self)

    def save(self, path: str | Path) -> Path:
        """Write a safetensors file that `load` reads."""
        from manifold_steer.manifolds.storage import save

        return save(self, Path(path))

    def __repr__(self) -> str:
        model = f" of {self.provenance.facts['model']}" if self.provenance else ""
        parts = [
            f"{self.name!r} at layer {self.layer}{model}",
            f"{len(self.values)} values on a {' × '.join(self.space.domain.kinds)}",
            f"rank {self.subspace.rank}",
            str(self.task),
        ]
        return f"Manifold({', '.join(filter(None, parts))})"


def per_row(u: Tensor, rows: int, what: str) -> Tensor:
    """One coordinate, or one for each row, as `[row, axis]`."""
    u = u.reshape(-1, u.shape[-1])
    if len(u) not in (1, rows):
        raise ValueError(f"There are {rows} inputs, but {len(u)} {what}.")
    return u.expand(rows, -1)


def along(u: Tensor, axis: int | None, own: Tensor | None) -> Tensor:
    """Coordinates `[1 or row, axis]` to go to. With an axis, the others stay at `own`."""
    u = u.reshape(-1, u.shape[-1])
    if axis is None or own is None:
        return u
    return torch.where(torch.arange(u.shape[1]) == axis, per_row(u, len(own), "targets"), own)


def as_list(inputs: Any) -> list[Any]:
    """Inputs as a list. A string, or one flat run of numbers, is a single input."""
    if isinstance(inputs, Mapping) or hasattr(inputs, "columns"):  # its keys would pass as prompts
        raise ValueError(
            f"The inputs are a {type(inputs).__name__}. Pass a list of them, such as one column, "
            "or a tokenizer's input_ids without padding."
        )
    single = isinstance(inputs, str) or (
        getattr(inputs, "ndim", None) == 1 and not isinstance(next(iter(inputs), ""), str)
    )
    listed: Sequence[Any] = [inputs] if single else list(inputs)
    if not listed:
        raise ValueError("There are no inputs.")
    return [list(listed)] if isinstance(listed[0], int | float) else list(listed)
