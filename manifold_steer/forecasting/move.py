"""One series of the user's: where it lies on a manifold, and its forecast once moved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from manifold_steer.evaluation.selectivity import distance
from manifold_steer.manifolds.manifold import Manifold, as_list
from manifold_steer.manifolds.steer import Trajectory, steer
from manifold_steer.running.adapter import Adapter, Outputs
from manifold_steer.running.runner import capture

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
            f"{shown(run.manifold.read(self.natural))} before, and {shown(run.reached[0, -1])} now."
        )

    def plot(self) -> Any:
        """A plotly figure of both forecasts, with a slider for the way between."""
        from manifold_steer.forecasting.forecast_figures import forecasts

        return forecasts({self.run.path: self.run}, self.natural)

    def save(self, path: str | Path) -> Path:
        """Write a page (.html), or both forecasts (.csv, .json)."""
        from manifold_steer.report.results import save_move

        return save_move(self, Path(path))

    def __repr__(self) -> str:
        return "\n".join([self.summary, *(f"Caution: {text}" for text in self.cautions)])


def move(
    adapter: Adapter,
    manifold: Manifold,
    series: Any,
    to: Any,
    by: Any,
    write: str,
    waypoints: int,
    axis: int | str | None,
) -> Move:
    """See `manifold_steer.move`."""
    if (to is None) == (by is None):
        raise ValueError("Give either `to` or `by`.")
    if isinstance(series, str | Path):
        raise ValueError("Read a file with ms.signals.read_series(path, column) first.")
    if len(inputs := as_list(series)) > 1 or not adapter.token_width:
        raise ValueError("move takes a forecaster and one series. For others there is ms.steer.")
    if manifold.provenance:
        inputs = [inputs[0][-manifold.provenance.example.size :]]
    sweeper, index = manifold.on(adapter, inputs), manifold.space.axis(axis)
    (h,), natural = capture(adapter, sweeper.items, [sweeper.layer], sweeper.readout)
    if by is not None:
        to = tuple((manifold.place(h) + manifold.space.several(by, index))[0].tolist())
    run = steer(
        adapter,
        manifold,
        inputs,
        None,
        to,
        "manifold",
        write,
        waypoints,
        None,
        "shortest",
        axis,
        None,
        None,
    )
    return Move(run, natural, float(distance(manifold, h)))
