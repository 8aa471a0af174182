"""Which factors a time-series model holds, in what shape, and where they can be written."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from manifold_steer.evaluation.compare import compare
from manifold_steer.forecasting.instrument import Clouds, Factors, Instrument
from manifold_steer.forecasting.readout import ForecastReadout
from manifold_steer.geometry.points import COLLAPSE
from manifold_steer.manifolds.scan import Scan, scan
from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.running.adapter import Adapter, Model
from manifold_steer.running.capturing import capture
from manifold_steer.running.registry import wrap
from manifold_steer.running.site import Layer
from manifold_steer.signals import Sweep, View

_PATHS = ("manifold", "linear", "pooled", "probe", "unsteered")
_WAYPOINTS = 13
# A scan judges on a repeat that it did not fit, and without noise the two would be the same.
_NOISY: dict[str, Any] = {"view": View(noise=0.05), "repeats": 2}


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    """`table` has a row for each factor, swept parameter and layer; see docs/sweeps.md."""

    table: pd.DataFrame
    model: str
    instrument: Instrument
    clouds: dict[str, Clouds]  # by factor and layer, the features of the sweep's series
    scans: dict[str, Scan]  # of the factors that a forecast shows
    runs: dict[str, dict[str, Trajectory]]  # by factor and path, at its scan's layer

    @property
    def summary(self) -> pd.DataFrame:
        """Each parameter at the layer that its probe chose, and the layers that can write it."""
        shown = ["layer", "probe_r2", "order", "quadrant"]
        summary = self.table[self.table["chosen"]].set_index(["factor", "parameter"])[shown]
        if self.scans:
            summary["writable_at"] = [self._writable(name) for name, _ in summary.index]
        return summary

    def _writable(self, factor: str) -> str:
        rows = self.table[(self.table["factor"] == factor) & (self.table["verdict"] == "writable")]
        layers = ", ".join(map(str, rows["layer"].unique()))
        return layers or ("none" if factor in self.scans else "untested")

    def plot(self) -> Any:
        """A plotly figure of the scores by layer."""
        from manifold_steer.forecasting.factor_figures import by_layer

        return by_layer(self.table)

    def save(self, path: str | Path) -> Path:
        """Write a page (.html), or the table (.csv, .json)."""
        from manifold_steer.forecasting.pages import save_survey

        return save_survey(self, Path(path))

    def __repr__(self) -> str:
        return self.summary.to_string(float_format="{:.2f}".format, na_rep="–")


def sweep(
    model: Model,
    factors: Factors = ("phase", "frequency", "slope", "sine_amplitude", "spike_time_frac"),
    *,
    steer: bool = True,
    layers: Sequence[Layer] | None = None,
    length: int = 256,
    steps: int | None = None,
    samples: int = 1024,
    noise: float = 0.0,
    collapse_below: float = COLLAPSE,
    seed: int = 0,
) -> Survey:
    """Score the geometry and a linear probe of each factor, at each layer of a time-series model.

    Args:
        model: a forecaster, or any module that takes series.
        factors: "phase", "frequency", "slope" or "torus", which suit forecasts; a parameter of
            `signals`, or two joined by "+"; or a `Sweep`. A dict gives them names.
        steer: whether to also `scan` and steer each factor that the model's forecast shows.
        layers: blocks, counted from 0, and "embed". By default all.
        length, steps, noise: of the sweeps that are given by name.
        samples: how many random series each probe gets.
        collapse_below: as in `score`.
        seed: of the series.

    Returns:
        A table with a row for each factor and layer, and a page to save.

    Example:
        >>> ms.sweep("amazon/chronos-bolt-tiny", ["phase"]).save("sweep.html")
    """
    instrument = Instrument(  # this comes first, so that a bad name loads no model
        factors,
        layers=layers,
        length=length,
        steps=steps,
        samples=samples,
        noise=noise,
        collapse_below=collapse_below,
        seed=seed,
    )
    adapter = wrap(model)
    table, clouds = instrument.measure(adapter)
    # A scan picks the first good layer, and a write to the embedding only swaps the input.
    layers = sorted(table["layer"].unique().tolist(), key=lambda layer: isinstance(layer, str))
    scans, runs = {}, {}
    for name, factor in instrument.sweeps.items():
        if steer and _shows(adapter, factor):
            scans[name] = scan(adapter, instrument.sweep(name, **_NOISY), layers=layers, seed=seed)
            runs[name] = _runs(adapter, scans[name], instrument.seed)
    if scans:
        verdicts = pd.concat({name: s.table for name, s in scans.items()}, names=["factor"])
        table = table.join(verdicts, on=["factor", "layer"])
    return Survey(table, adapter.name, instrument, clouds, scans, runs)


def _shows(adapter: Adapter, sweep: Sweep) -> bool:
    """Whether the model forecasts, and a readout can estimate this factor from a forecast."""
    readout = adapter.readout((), sweep.about)
    if not isinstance(readout, ForecastReadout):
        return False
    _, outputs = capture(adapter, adapter.encode([sweep.series[0]], ()), [], readout)
    return "coordinates" in outputs


def _runs(adapter: Adapter, found: Scan, seed: int) -> dict[str, Trajectory]:
    """One unseen series along each path: across a line, or nearly half way round a circle."""
    manifold = found.manifold
    first, *others = manifold.space.coordinates[0].tolist()
    period = manifold.space.domain.periods[0]
    last = first + 0.48 * period if period else float(manifold.space.coordinates[:, 0].max())
    pairs = [((first, *others), (last, *others))]
    return compare(
        adapter, manifold, paths=_PATHS, pairs=pairs, waypoints=_WAYPOINTS, seed=seed, prompts=1
    ).examples
