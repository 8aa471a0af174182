"""One series of the user's: where it lies on a manifold, and its forecast once moved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from manifold_steer.forecasting.readout import ForecastReadout
from manifold_steer.manifolds.binding import bind
from manifold_steer.manifolds.manifold import Manifold, Place
from manifold_steer.manifolds.steer import steer
from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.manifolds.writes import Write
from manifold_steer.running.adapter import Inputs, Model
from manifold_steer.running.capturing import capture
from manifold_steer.running.readout import Outputs

_FAR = 1.0  # as far as a ring's own centre. Noise, or a sine of another period, lies near 1.5
_FORECAST = 0.9  # the least share of the fitted examples whose forecast must show their value


@dataclass(frozen=True, eq=False, repr=False)
class Move:
    run: Trajectory  # from the series' own place to the target
    natural: Outputs  # unsteered, each `[1, ...]`
    distance: float  # of the series from the manifold, in units of the fitted examples' spread

    @property
    def located(self) -> Tensor:
        """The series' coordinate, or `[axis]` on a surface."""
        return self.run.coordinates[0]

    @property
    def before(self) -> Tensor:
        """The unsteered median forecast `[step]`."""
        return self.natural["outputs"][0]

    @property
    def after(self) -> Tensor:
        return self.run.outputs[0, -1]

    @property
    def cautions(self) -> list[str]:
        found, accuracy = [], self.run.manifold.task.accuracy
        if self.distance > _FAR:
            found.append(
                f"The series lies far from the manifold ({self.distance:.2f} of the fitted "
                "examples' spread). It holds much that they did not, so its place is uncertain."
            )
        if accuracy is not None and accuracy < _FORECAST:
            found.append(
                "The unsteered model cannot forecast the fitted signal: its forecast shows the "
                f"right value for {accuracy:.0%} of the examples."
            )
        return found

    @property
    def summary(self) -> str:
        def shown(u: Tensor) -> str:
            return ", ".join(f"{x:.3g}" for x in u.flatten().tolist())

        run = self.run
        return (
            f"Moved {run.manifold.name} from {shown(self.located)} to "
            f"{shown(run.coordinates[-1])}. The forecast read "
            f"{shown(run.manifold.expressed(self.natural))} before, "
            f"and {shown(run.reached[0, -1])} now."
        )

    def plot(self) -> Any:
        """A plotly figure of both forecasts, with a slider for the way between."""
        from manifold_steer.forecasting.forecast_figures import forecasts

        return forecasts({self.run.path: self.run}, self.natural)

    def save(self, path: str | Path) -> Path:
        """Write a page (.html), or both forecasts (.csv, .json)."""
        from manifold_steer.forecasting.pages import save_move

        return save_move(self, Path(path))

    def __repr__(self) -> str:
        return "\n".join([self.summary, *(f"Caution: {text}" for text in self.cautions)])


def move(
    model: Model,
    manifold: Manifold,
    series: Inputs,
    to: Place | None = None,
    *,
    by: Place | None = None,
    write: Write = "subspace",
    waypoints: int = 13,
    axis: int | str | None = None,
) -> Move:
    """Locate one series on a forecaster's manifold, move it, and keep both forecasts.

    Args:
        model: the forecaster that the manifold was fitted on.
        manifold: from `fit` or `load`.
        series: numbers, with NaN for gaps. Its last samples are used, as many as were fitted.
        to, by: the target, or how far it lies from the series' own place.
        write, waypoints, axis: as in `steer`.

    Returns:
        The series' place, and its forecasts before and after.

    Example:
        >>> ms.move("amazon/chronos-bolt-tiny", phase, series, by=1.5).after
    """
    if (to is None) == (by is None):
        raise ValueError("Give either `to` or `by`.")
    if isinstance(series, str | Path):
        raise ValueError("Read a file with ms.signals.read_series(path, column) first.")
    binding = bind(model, manifold)
    inputs = binding.adapter.split(series)
    if len(inputs) > 1 or not isinstance(binding.readout, ForecastReadout):
        raise ValueError("move takes a forecaster and one series. For others there is ms.steer.")
    if manifold.provenance:
        inputs = [inputs[0][-manifold.provenance.example.size :]]
    runner = binding.runner(inputs)
    _, natural = capture(runner.adapter, runner.items, runner.sites, runner.readout)
    if by is not None:
        step = manifold.targets(by, manifold.space.axis(axis))
        to = tuple((manifold.coordinates_of(runner.activations) + step)[0].tolist())
    assert to is not None
    run = steer(model, manifold, inputs, None, to, write=write, waypoints=waypoints, axis=axis)
    return Move(run, natural, float(manifold.distance(runner.activations)))
