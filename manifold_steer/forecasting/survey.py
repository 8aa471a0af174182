"""Which factors a time-series model holds, in what shape, and where they can be written."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import pandas as pd

from manifold_steer.devices import cpu_by_default
from manifold_steer.evaluation.compare import compare
from manifold_steer.evaluation.comparison import Comparison
from manifold_steer.forecasting.instrument import Clouds, Factors, Instrument
from manifold_steer.forecasting.long_form import scores_in_long_form
from manifold_steer.forecasting.readout import ForecastReadout
from manifold_steer.geometry.points import COLLAPSE
from manifold_steer.manifolds.scan import Scan, scan
from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.results import Result
from manifold_steer.running.adapter import Adapter, Model
from manifold_steer.running.capturing import capture
from manifold_steer.running.registry import wrap
from manifold_steer.running.site import Layer
from manifold_steer.signals import Sweep, View

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_PATHS = ("manifold", "linear", "pooled", "probe", "unsteered")
_WAYPOINTS = 13
_NEARLY_HALF_A_TURN = 0.48
"""At exactly half a turn, both ways round a circle would be equally short."""
_SCAN_VIEW = View(noise=0.05)


@cpu_by_default
@dataclass(frozen=True, eq=False, repr=False)
class Survey(Result):
    """What `ms.sweep` found. Print it for a summary.

    Attributes:
        table: A row for each factor, swept parameter and layer. docs/sweeps.md lists the columns.
        model: The model's name.
        instrument: Holds the series that were shown, with each factor's `Sweep` in `.sweeps`.
        clouds: The features `[series, width]` of each sweep's series, by factor and then by layer.
        scans: The `Scan` of each factor that the model's forecast shows.
        runs: For those factors, one series steered along each path at the layer its scan chose.
    """

    table: pd.DataFrame
    model: str
    instrument: Instrument
    clouds: dict[str, Clouds]
    scans: dict[str, Scan]
    runs: dict[str, dict[str, Trajectory]]

    @property
    def summary(self) -> pd.DataFrame:
        """Each parameter at the layer that its probe chose, and the layers that can write it."""
        chosen = self.table[self.table["chosen"]].set_index(["factor", "parameter"])
        summary = chosen[["layer", "probe_r2", "order", "quadrant"]]
        if not self.scans:
            return summary
        return summary.assign(writable_at=[self._writable_at(factor) for factor, _ in chosen.index])

    def plot(self) -> "Figure":
        """Draw the scores by layer.

        Returns:
            A plotly figure.

        Example:
            >>> found.plot().show()
        """
        from manifold_steer.forecasting.factor_figures import by_layer

        return by_layer(self.table)

    def to_frame(self) -> pd.DataFrame:
        """List the scores.

        Returns:
            A row for each factor, parameter, layer and score, with the `score`'s name and its
            `value`. Scores that do not apply are left out.

        Example:
            >>> found.to_frame().query("score == 'probe_r2'")
        """
        return scores_in_long_form(self.table)

    def _summary(self) -> list[str | pd.DataFrame]:
        return [f"Factors in {self.model}", self.summary]

    def _save(self, path: Path) -> Path:
        from manifold_steer.forecasting.pages import save_survey

        return save_survey(self, path)

    def __repr__(self) -> str:
        return self.summary.to_string(float_format="{:.2f}".format, na_rep="–")

    def _writable_at(self, factor: str) -> str:
        if factor not in self.scans:
            return "untested"
        rows = self.table[self.table["factor"] == factor]
        layers = rows[rows["verdict"] == "writable"]["layer"].unique()
        return ", ".join(str(layer) for layer in layers) or "none"


@cpu_by_default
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
        model: A forecaster, or any module that takes series.
        factors: One or several, each "phase", "frequency", "slope" or "torus", which suit
            forecasts; a parameter of `ms.signals`, or two joined by "+"; or a `Sweep`. A dict
            gives them names.
        steer: Whether to also scan and steer each factor that the model's forecast shows.
        layers: Blocks, counted from 0, and "embed". By default all.
        length: The number of samples in each series, for factors that are given by name.
        steps: The number of points along each axis of those factors' sweeps.
        samples: How many random series each probe gets.
        noise: The standard deviation of white noise on those factors' series.
        collapse_below: The relative spread at which a layer counts as one point, as in `ms.score`.
        seed: Fixes all series.

    Returns:
        A survey, whose `.table` has a row for each factor and layer. It can be saved as a page.

    Example:
        >>> ms.sweep("amazon/chronos-bolt-tiny", ["phase"]).save("sweep.html")
    """
    # This comes first, so that a misspelt factor is refused before a model is loaded.
    instrument = Instrument(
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
    scans = _scans(adapter, instrument, table["layer"].unique().tolist()) if steer else {}
    runs = {name: _example_runs(adapter, found, seed) for name, found in scans.items()}
    if scans:
        verdicts = pd.concat({name: found.table for name, found in scans.items()}, names=["factor"])
        table = table.join(verdicts, on=["factor", "layer"])
    return Survey(
        table=table,
        model=adapter.name,
        instrument=instrument,
        clouds=clouds,
        scans=scans,
        runs=runs,
    )


def _scans(adapter: Adapter, instrument: Instrument, layers: list[Layer]) -> dict[str, Scan]:
    """Scan each factor that the model's forecast shows."""
    # A scan picks the first good layer. A write to the embedding only swaps the input, so named
    # sites go last.
    blocks_first = sorted(layers, key=lambda layer: isinstance(layer, str))
    scans = {}
    for name, clean in instrument.sweeps.items():
        if _forecast_shows(adapter, clean):
            # A scan judges on a repeat that it did not fit. Without noise the two would be equal.
            noisy = instrument.sweep(name, _SCAN_VIEW, repeats=2)
            scans[name] = scan(adapter, noisy, layers=blocks_first, seed=instrument.seed)
    return scans


def _forecast_shows(adapter: Adapter, factor: Sweep) -> bool:
    """Whether the model forecasts, and its readout can estimate this factor from a forecast."""
    readout = adapter.readout((), factor.about)
    if not isinstance(readout, ForecastReadout):
        return False
    one_series = adapter.encode([factor.series[0]], ())
    _, outputs = capture(adapter, one_series, [], readout)
    return "coordinates" in outputs


def _example_runs(adapter: Adapter, found: Scan, seed: int) -> dict[str, Trajectory]:
    """One unseen series along each path: across a line, or nearly half way round a circle."""
    space = found.manifold.space
    start, *other_axes = space.coordinates[0].tolist()
    period = space.domain.periods[0]
    end = start + _NEARLY_HALF_A_TURN * period if period else float(space.coordinates[:, 0].max())
    comparison = compare(
        adapter,
        found.manifold,
        paths=_PATHS,
        pairs=[((start, *other_axes), (end, *other_axes))],
        waypoints=_WAYPOINTS,
        seed=seed,
        prompts=1,
    )
    return cast(Comparison, comparison).examples
