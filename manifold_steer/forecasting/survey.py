"""Which factors a time-series model holds, in what shape, and where they can be written."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from manifold_steer.evaluation.compare import compare
from manifold_steer.forecasting.instrument import Clouds, Instrument
from manifold_steer.manifolds.fitting import Fitting
from manifold_steer.manifolds.scan import Scan, scan
from manifold_steer.manifolds.steer import Trajectory
from manifold_steer.running.adapter import Adapter, Readout
from manifold_steer.running.runner import capture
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


def survey(adapter: Adapter, instrument: Instrument, steer: bool) -> Survey:
    """See `manifold_steer.sweep`."""
    table, clouds = instrument.measure(adapter)
    # A scan picks the first good layer, and a write to the embedding only swaps the input.
    layers = sorted(table["layer"].unique().tolist(), key=lambda layer: isinstance(layer, str))
    scans, runs = {}, {}
    for name, sweep in instrument.sweeps.items():
        if steer and _shows(adapter, sweep):
            fitting = Fitting(adapter, instrument.sweep(name, **_NOISY))
            scans[name] = scan(fitting, layers, instrument.seed)
            runs[name] = _runs(adapter, scans[name], instrument.seed)
    if scans:
        verdicts = pd.concat({name: s.table for name, s in scans.items()}, names=["factor"])
        table = table.join(verdicts, on=["factor", "layer"])
    return Survey(table, adapter.name, instrument, clouds, scans, runs)


def _shows(adapter: Adapter, sweep: Sweep) -> bool:
    """Whether the model forecasts, and a readout can estimate this factor from a forecast."""
    if not adapter.token_width:
        return False
    items = adapter.encode([sweep.series[0]], None)
    return "coordinates" in capture(adapter, items, [0], Readout((), sweep.about))[1]


def _runs(adapter: Adapter, found: Scan, seed: int) -> dict[str, Trajectory]:
    """One unseen series along each path: across a line, or nearly half way round a circle."""
    manifold = found.manifold
    first, *others = manifold.space.coordinates[0].tolist()
    period = manifold.space.domain.periods[0]
    last = first + 0.48 * period if period else float(manifold.space.coordinates[:, 0].max())
    pairs = [((first, *others), (last, *others))]
    return compare(
        adapter, manifold, None, _PATHS, pairs, _WAYPOINTS, "subspace", seed, 1, None, None
    ).examples
