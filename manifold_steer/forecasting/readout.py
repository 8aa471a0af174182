"""What is read from a forecast, and the baseline that only a site of many tokens has."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from einops import reduce, repeat
from torch import Tensor

from manifold_steer.evaluation.baselines.pushes import redirected
from manifold_steer.manifolds.paths import Path, Route, Trip
from manifold_steer.running.readout import Effort, Outputs, Readout
from manifold_steer.signals import readouts

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Forecast(NamedTuple):
    """A forecaster's output on a batch."""

    series: Tensor  # [row, time]: the inputs
    quantiles: Tensor  # [row, quantile, step]
    levels: Tensor  # [quantile]


class ForecastReadout(Readout):
    """The median forecast in units of its input, and the factors that it shows.

    Args:
        about: a sweep's description of its signal, if the concept is one.
        token_width: of the model's tokens, all of which the usual site holds.
    """

    gives = "vector"
    meanings = {  # noqa: RUF012
        "amplitude": "of the forecast's sine, in standard deviations of the input series",
        "level": "the forecast's mean above the input's, in the same unit",
        "quantile_width": "from the 10% to the 90% quantile, in the same unit",
    }
    effort = Effort(pairs=6, waypoints=9, inputs=4)  # each waypoint runs every token again
    keeps_outputs = True
    tracks_changes = True

    def __init__(self, about: Mapping[str, Any], token_width: int) -> None:
        self.about = about
        self.baselines = (
            "transport",
            "linear",
            Pooled(token_width),
            "probe",
            "jacobian",
            "off-manifold",
            "shuffled",
            "unsteered",
        )

    def read(self, output: Forecast) -> Outputs:
        return readouts.read(output.series, output.quantiles, output.levels, self.about)

    def figure(self, runs: Mapping[str, Any]) -> "Figure":
        from manifold_steer.forecasting.forecast_figures import forecasts

        return forecasts(runs)


class Pooled(Path):
    name = "pooled"
    meaning = "the manifold's move, averaged over the tokens and added to each"
    is_drawn = False

    def __init__(self, token_width: int) -> None:
        self.token_width = token_width

    def route(self, trip: Trip) -> Route:
        basis = trip.parts[0].subspace.basis
        mean = reduce(basis, "(token width) rank -> width rank", "mean", width=self.token_width)
        tokens = len(basis) // self.token_width
        return redirected(trip, repeat(mean, "width rank -> (token width) rank", token=tokens))
