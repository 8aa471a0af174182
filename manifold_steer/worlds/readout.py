"""What is read from the frames that the Mountain Car model draws."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from manifold_steer.running.readout import Outputs, Readout
from manifold_steer.worlds.pixels import read_car

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True)
class CarReadout(Readout):
    """Where the car is in the frames, as a distribution over places and as an estimate.

    Attributes:
        quantities: the concept's axes, each "position" or "velocity".
        horizon: how many frames those need, if more than one.
    """

    quantities: tuple[str, ...] = ()
    horizon: int | None = None

    gives = "distribution"
    baselines = ("linear", "norm-matched", "shuffled", "unsteered")
    meanings = {  # noqa: RUF012
        "sharpness": "how like one real car a frame is: 1 for a real frame, 2/3 for two ghosts"
    }

    def read(self, output: Tensor) -> Outputs:
        frames = output if output.ndim == 5 else output[:, None]  # [row, step, channel, y, x]
        return read_car(frames.float(), self.quantities) | {"outputs": output}

    def figure(self, runs: Mapping[str, Any]) -> "Figure | None":
        """A film strip, if the frames were kept."""
        from manifold_steer.worlds.film import film

        return film(runs) if all("outputs" in run.results for run in runs.values()) else None
