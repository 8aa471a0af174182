"""A fitted manifold: data and geometry. It neither checks nor runs a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.space import Space
from manifold_steer.concepts.values import Example, Position, Value
from manifold_steer.devices import cpu_by_default
from manifold_steer.geometry.behavior import Behavior
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.stacked import StackedSubspace, stacked
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds import part, writes
from manifold_steer.manifolds.dial import Dial
from manifold_steer.manifolds.evidence import Evidence
from manifold_steer.manifolds.export import write_control_vector
from manifold_steer.manifolds.part import Part
from manifold_steer.manifolds.provenance import Provenance
from manifold_steer.manifolds.support import check_supported
from manifold_steer.manifolds.task import Task
from manifold_steer.manifolds.writes import Write
from manifold_steer.results import SUFFIXES, Result
from manifold_steer.running.readout import Outputs
from manifold_steer.running.site import Layer, Site, parse_positions, spell_positions

if TYPE_CHECKING:
    from pandas import DataFrame
    from plotly.graph_objects import Figure

Place = Value | Sequence[Value] | Tensor
"""A value such as "March", a coordinate such as 2.5 or (1, 2), or a list of these."""


@cpu_by_default
@dataclass(frozen=True, eq=False, repr=False)
class Manifold(Result):
    """The shape of one concept in one model, and that of the model's outputs along it.

    `ms.fit` and `ms.load` make one. It may have several sites: layers, tokens, or both. Its
    activations are then those of the sites side by side, and one spline passes through them all.

    Attributes:
        name: the concept's.
        sites: where it was fitted, from the first layer to the last.
        space: the concept's values and their coordinates.
        subspaces: each site's principal components.
        spline: from coordinates to those components.
        centroids: each value's mean activation, `[value, width]`.
        behavior: the model's natural output at each coordinate.
        task: the right answers, and the unsteered model's accuracy.
        held_out, held_out_groups: the examples that `compare` scores, and their templates.
        provenance: which model it belongs to.
        tuning: what `tune` did, if this came from it.
        evidence: what the findings need to know of the fitted examples. Older files lack it.
        dial: for a concept of texts, the offsets that it writes.
    """

    name: str
    sites: tuple[Site, ...]
    space: Space
    subspaces: tuple[Subspace, ...]
    spline: Spline
    centroids: Tensor
    behavior: Behavior
    task: Task
    held_out: tuple[Example, ...]
    held_out_groups: tuple[int, ...]
    provenance: Provenance | None
    tuning: dict[str, Any] | None = None
    evidence: Evidence | None = None
    dial: Dial | None = None

    @property
    def values(self) -> list[Value]:
        """The concept's values, in order."""
        return list(self.space.values)

    @property
    def is_fitted(self) -> Tensor:
        """`[value]`: False for a value whose examples were left out of the fit."""
        if self.evidence is None:
            return torch.ones(len(self.space.values), dtype=torch.bool)
        return self.evidence.counts > 0

    @property
    def layers(self) -> list[Layer]:
        """The layers that it was fitted at."""
        return list(dict.fromkeys(site.layer for site in self.sites))

    @property
    def layer(self) -> Layer | list[Layer]:
        """The layer that it was fitted at, or a list if there are several."""
        return self.layers[0] if len(self.layers) == 1 else self.layers

    @property
    def position(self) -> Position:
        """The tokens that it was fitted at, as `fit` spells them."""
        positions = dict.fromkeys(position for site in self.sites for position in site.positions)
        return spell_positions(tuple(positions))

    @cached_property
    def subspace(self) -> Subspace | StackedSubspace:
        """The principal components of all the sites, as one."""
        return stacked(self.subspaces)

    def point(self, where: Place) -> Tensor:
        """The activation at a place on the manifold.

        Args:
            where: a value or a coordinate, or a list of them.

        Returns:
            `[width]`, or `[place, width]` for a list.

        Example:
            >>> months.point(["March", 2.5]).shape  # 2.5 is half way to April
            torch.Size([2, 768])
        """
        coordinates = self.space.coordinates_of(where)
        self.check_places(coordinates.reshape(-1, self.space.domain.ndim))
        return self.subspace.lift(self.spline(coordinates)).float()

    def offsets(self, to: Place) -> dict[Layer, Tensor]:
        """What a manifold of texts adds to every token, to write at a place.

        Args:
            to: a value or a coordinate, or a list of them.

        Returns:
            By layer, the vector `[width]` that is added to that block's output. For a list, it is
            `[place, width]`.

        Example:
            >>> stars.offsets(4)[6].shape
            torch.Size([768])
        """
        offsets = self.offset_spline(self.within_bins(self.space.coordinates_of(to))).float()
        return {x.site.layer: offsets[..., x.columns] for x in self.parts()}

    def export(self, path: str | Path, to: Place, strength: float = 1.0) -> Path:
        """Write a manifold of texts, at one level, as a control vector for llama.cpp.

        Args:
            path: of the file, which ends in ".gguf". Pass it to llama.cpp's `--control-vector`.
            to: one value or coordinate.
            strength: scales the offsets, as in `steering`.

        Returns:
            That path.

        Example:
            >>> stars.export("four-stars.gguf", to=4).name
            'four-stars.gguf'
        """
        if self.dial is None:
            raise ValueError(
                f"A control vector adds a fixed offset to every token, and {self.name!r} has "
                "none: what it writes depends on the activation. Only a manifold of texts can be "
                "exported; see Concept.from_texts."
            )
        strength = limits.finite("strength", strength)
        offsets = {layer: strength * offset for layer, offset in self.offsets(to).items()}
        # A model that came from a folder is named by its path, which is not for a shared file.
        model = Path(self.provenance.facts["model"]).name if self.provenance else "unknown"
        return write_control_vector(Path(path), offsets, model)

    @cached_property
    def offset_spline(self) -> Spline:
        """From coordinates to those offsets, with the layers side by side."""
        if self.dial is None:
            raise ValueError(f"{self.name!r} is not a manifold of texts, so it has no offsets.")
        return self.spline.through(self.dial.offsets)

    def within_bins(self, coordinates: Tensor) -> Tensor:
        """A bin's node lies at its mean, so take a coordinate in an outermost bin to that node."""
        if self.space.cell is None:
            return coordinates
        clamped = self.spline.clamp(coordinates)
        return torch.where((coordinates - clamped).abs() <= self.space.cell, clamped, coordinates)

    def locate(self, activations: Tensor | ArrayLike) -> Tensor:
        """Find the nearest place on the manifold to each of some activations.

        Args:
            activations: `[..., width]`.

        Returns:
            Coordinates: `[...]` on a curve, and `[..., axis]` on a surface.

        Example:
            >>> months.locate(months.point("March"))
            tensor(2.0000, dtype=torch.float64)
        """
        return self.coordinates_of(torch.as_tensor(activations)).squeeze(-1)

    def write(
        self,
        activations: Tensor,
        to: Place,
        write: Write = "subspace",
        *,
        axis: int | str | None = None,
        layer: Layer | None = None,
    ) -> Tensor:
        """Move activations to a place. This is the one line to use in a hook or trace of your own.

        Args:
            activations: `[..., width]`.
            to: a value or a coordinate, or a list with one for each row of `activations`.
            write: how the place enters an activation; see `steer`.
            axis: on a surface, the one axis to move.
            layer: which layer the activations are from, if the manifold has several.

        Returns:
            New activations of the same shape and dtype, on the same device.

        Example:
            >>> hidden[:, -1] = months.write(hidden[:, -1], to="May")
        """
        parts = [x for x in self.parts() if layer in (None, x.site.layer)]
        parts = [x for x in parts if not x.site.answer_token]
        if len(parts) != 1:
            raise ValueError(
                f"write takes one site's activations, and this manifold has layers {self.layers} "
                f"at position {self.position!r}. Name one with layer=, or use ms.steering."
            )
        if self.dial:
            offsets = self.offsets(to)[parts[0].site.layer].to(activations)
            return activations + offsets.reshape(
                -1, *[1] * (activations.ndim - 2), offsets.shape[-1]
            )
        index = self.space.axis(axis)
        write = writes.chosen_write(write, [])
        edit = writes.edit_to(parts[0], self.targets(to, index), write, index)
        rows = len(activations) if activations.ndim > 1 else 1
        tokens = activations.reshape(rows, 1, -1, activations.shape[-1])
        return edit(tokens).reshape(activations.shape).contiguous()

    def unchecked(self) -> "Manifold":
        """Lift the check that a model is the fitted one.

        Returns:
            A copy that any model of this width may use, such as a fine-tune of the fitted one.

        Example:
            >>> ms.compare(fine_tuned, months.unchecked())
        """
        return replace(self, provenance=None)

    def to_frame(self) -> "DataFrame":
        """List where the manifold passes at each of the concept's values.

        Returns:
            A row for each site, value and principal component: `layer`, `position`, `coordinate`,
            `value`, `component`, and the `activation` along that component.

        Example:
            >>> months.to_frame().pivot(index="value", columns="component", values="activation")
        """
        # A manifold also loads on remote servers, which have no pandas.
        from manifold_steer.manifolds.frames import manifold_frame

        return manifold_frame(self)

    def plot(self) -> "Figure":
        """Draw the manifold and its centroids.

        Returns:
            A plotly figure, in three dimensions.

        Example:
            >>> months.plot().show()
        """
        from manifold_steer.report.figures import shape

        return shape(self)

    def save(self, path: str | Path) -> Path:
        """Write a safetensors file that `ms.load` reads. It includes the held-out inputs.

        Args:
            path: of the file. One that ends in ".html" gets a page with the figure instead, and
                ".csv" or ".json" the table of `to_frame`.

        Returns:
            That path.

        Example:
            >>> months.save("months.safetensors")
        """
        from manifold_steer.manifolds.storage import save

        if Path(path).suffix.lower() in SUFFIXES:
            return super().save(path)
        return save(self, Path(path))

    def parts(self, position: Position = None) -> list[Part]:
        """The manifold at each of its sites, which `position` moves to other tokens."""
        if position is None:
            return list(self._parts)
        return part.moved_to(self._parts, parse_positions(position))

    @cached_property
    def _parts(self) -> list[Part]:
        return part.split(self.sites, self.subspaces, self.spline)

    def targets(self, where: Place, axis: int | None = None) -> Tensor:
        """A place, or a list of them, as coordinates `[place, axis]`."""
        coordinates = self.space.coordinates_of(where, axis).reshape(-1, self.space.domain.ndim)
        if axis is None and self.space.domain.ndim > 1:
            self.check_places(coordinates)
        return coordinates

    def check_places(self, coordinates: Tensor) -> None:
        """Raise if one of the places `[place, axis]` is out of range, or far from all examples."""
        self.spline.check_range(coordinates)
        check_supported(self.space, coordinates)

    def coordinates_of(self, activations: Tensor) -> Tensor:
        """As `locate`, but always `[..., axis]`."""
        if activations.shape[-1:] != self.subspace.mean.shape:
            raise ValueError(
                f"The manifold has width {len(self.subspace.mean)}, "
                f"and these activations have shape {tuple(activations.shape)}."
            )
        if not activations.isfinite().all():
            raise ValueError("Some of the activations are NaN or infinite.")
        return self.spline.locate(self.subspace.project(activations.detach()))

    def distance(self, activations: Tensor) -> Tensor:
        """From activations `[..., width]` to the manifold, where the examples' spread is 1."""
        nearest = self.subspace.lift(self.spline(self.coordinates_of(activations)))
        return (activations.cpu() - nearest).norm(dim=-1) / self.subspace.variances.sum().sqrt()

    def expressed(self, outputs: Outputs) -> Tensor:
        """The coordinates `[..., axis]` that a model's outputs express."""
        if "coordinates" in outputs:
            return outputs["coordinates"].cpu().double()
        behavior = outputs["behavior"].cpu()
        probabilities = self.task.probabilities(behavior)
        if probabilities is not None and self.task.names_values:
            return self.space.coordinates[probabilities.argmax(dim=-1)]
        return self.behavior.locate(behavior)

    def __repr__(self) -> str:
        model = f" of {self.provenance.facts['model']}" if self.provenance else ""
        on_shape = f"values on a {' × '.join(self.space.domain.kinds)}"
        parts = [
            f"{self.name!r} at layer {self.layer}{model}",
            f"{len(self.values)} {'categories' if self.space.categorical else on_shape}",
            f"rank {self.subspace.rank}",
            str(self.task),
        ]
        return f"Manifold({', '.join(filter(None, parts))})"
