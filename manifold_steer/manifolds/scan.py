"""Every layer side by side: where a concept can be read, and where it can be steered."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from manifold_steer.concepts.concept import spare_groups
from manifold_steer.concepts.sampling import spread
from manifold_steer.evaluation.metrics import on_track
from manifold_steer.geometry.subspace import NoVariance
from manifold_steer.manifolds.fitting import Fitting
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.progress import progress
from manifold_steer.running.adapter import Layer
from manifold_steer.running.runner import capture

_READ, _STEERED, _COMMANDS = (
    128,
    8,
    24,
)  # examples located, examples steered, and to how many places
_PRESENT = 0.5  # half of a blind guess's error is gone
_AS_GOOD = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """`table` has a row for each layer.

    - readability: the share of a blind guess's error that locating an example removes.
    - steerability: the same for the output's position, when the manifold is written.
    - on_track: the share of those outputs within one step of the command.
    - verdict: "writable", "readable only" or "absent".
    """

    table: pd.DataFrame
    layer: Layer  # the earliest to steer about as well as the best: a late write merely sets output
    name: str
    model: str
    fitted: Manifold | None  # None if that layer does not change with the concept

    @property
    def manifold(self) -> Manifold:
        """At the chosen layer, fitted on all of the examples."""
        if self.fitted is None:
            raise NoVariance(f"Every example of {self.name} gives the same activation.")
        return self.fitted

    @property
    def verdict(self) -> str:
        name, row = self.name, self.table.loc[self.layer]
        if self.fitted is None:
            return f"{self.model} does not hold {name}: every example gives the same activation."
        if row["verdict"] != "writable":
            return f"No layer of {self.model} steers {name} well; layer {self.layer} comes closest."
        return (
            f"Layer {self.layer} is the earliest of {self.model} that steers {name} about as well "
            f"as the best (on-track share {row['on_track']:.2f})."
        )

    def plot(self) -> Any:
        """A plotly figure of readability and steerability by layer."""
        from manifold_steer.report.figures import layers

        return layers(self)

    def save(self, path: str | Path) -> Path:
        """Write a page (.html), or the table (.json, .csv)."""
        from manifold_steer.report.results import save_scan

        return save_scan(self, Path(path))

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.table.to_string(float_format='{:.2f}'.format)}"


def scan(fitting: Fitting, layers: Sequence[Layer] | None, seed: int) -> Scan:
    """Fit on most groups of the examples and judge on the rest. Held-out inputs stay unseen."""
    adapter, groups, nodes = fitting.adapter, fitting.concept.groups, fitting.nodes
    every = range(adapter.depth) or adapter.named_sites
    layers = adapter.checked_layers(every if layers is None else layers)
    labels: list[set[Any]] = [set() for _ in range(max(groups) + 1)]
    for group, node in zip(groups, nodes.tolist(), strict=True):
        if not fitting.space.continuous:  # there, a spline bridges the labels that are missing
            labels[group].add(node)
    spare = spare_groups(labels)
    aside, rest = (
        [i for i, g in enumerate(groups) if (g in spare) == side] for side in (True, False)
    )
    trial = fitting.collect(layers, rest)
    whole = trial + fitting.collect(layers, aside) if aside else trial
    aside = aside or rest  # too few examples to spare any
    rows = [aside[i] for i in spread([groups[i] for i in aside], _READ, seed)]
    items = [fitting.items[i] for i in rows]
    activations, _ = capture(adapter, items, layers)

    table = {}
    with progress(len(layers), "scanning") as bar:
        for which, layer in enumerate(layers):
            try:
                manifold = fitting.solve(trial, layers, which)
            except NoVariance:
                table[layer] = (0.0, 0.0, 0.0)
                continue
            space = manifold.space
            places = space.coordinates[spread([0] * len(space.values), _COMMANDS, seed)]
            places = manifold.spline.clamp(places)
            sweeper = adapter.sweeper(items[:_STEERED], layer, manifold.task.readout())
            (outputs,) = sweeper(
                [manifold.edit(manifold.spline(places)[None], "subspace")],
                drop=("outputs", "quantiles"),
            )
            reached = manifold.read(outputs)
            table[layer] = (
                _skill(
                    manifold, manifold.place(activations[which]), space.coordinates[nodes[rows]]
                ),
                _skill(manifold, reached, places),
                float(on_track(manifold, reached, places).mean()),
            )
            bar.update()

    frame = pd.DataFrame(
        table.values(), pd.Index(table, name="layer"), ["readability", "steerability", "on_track"]
    )
    frame["verdict"] = [
        "writable" if steer >= _PRESENT else "readable only" if read >= _PRESENT else "absent"
        for read, steer, _ in table.values()
    ]
    good = frame["steerability"] >= frame["steerability"].max() - _AS_GOOD
    which, fitted = int(good.argmax()), None
    with suppress(NoVariance):
        fitted = fitting.solve(whole, layers, which)
    return Scan(frame, layers[which], fitting.concept.name, adapter.name, fitted)


def _skill(manifold: Manifold, found: Tensor, truth: Tensor) -> float:
    """1 for no error, and 0 for that of answers which take no notice of the truth."""
    steps = manifold.space.steps_between
    blind = steps(found.flatten(0, -2)[:, None], truth).mean()
    return float((1 - steps(found, truth).mean() / blind).nan_to_num())
