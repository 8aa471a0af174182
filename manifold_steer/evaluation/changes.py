"""What else a write does: which other measures move, and how far from the manifold it lands."""

import torch
from einops import reduce, repeat
from torch import Tensor

from manifold_steer.manifolds.paths import Route, Trip
from manifold_steer.running.capturing import capture
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs, measures

MEANING = "the mean absolute difference from the unsteered output's"


class Changes:
    """Scores `[input, pair]` that set steered outputs beside the unsteered ones."""

    def __init__(self, trip: Trip) -> None:
        runner = trip.runner
        self._trip = trip
        self._activations, self._natural = capture(
            runner.adapter, runner.items, runner.sites, runner.readout
        )

    def scores(self, route: Route, outputs: Outputs) -> dict[str, Tensor]:
        """From a route's outputs `[input, pair, waypoint]`."""
        scores = {}
        for name, steered in measures(outputs).items():
            change = steered - self._natural[name][:, None, None]
            scores[f"{name}_change"] = change.abs().double().mean(dim=-1)
        intervention = self._trip.intervention(route)
        rows = range(len(self._trip.runner.items))
        distances = torch.stack([self._distances(intervention.part([row]), row) for row in rows])
        pairs = len(route.points)
        distances = distances.expand(-1, pairs * self._trip.waypoints)
        scores["distance"] = reduce(
            distances, "input (pair step) -> input pair", "mean", pair=pairs
        )
        return scores

    def _distances(self, intervention: Intervention, row: int) -> Tensor:
        """From one input's written activations to the manifold, `[waypoint]`."""
        written = []
        for site, activations in zip(self._trip.runner.sites, self._activations, strict=True):
            copies = repeat(activations[row], "width -> 1 k 1 width", k=intervention.waypoints)
            for edit in (edit for at, edit in intervention if at == site):
                copies = edit(copies)
            written.append(copies[0, :, 0])
        return self._trip.manifold.distance(torch.cat(written, dim=1))
