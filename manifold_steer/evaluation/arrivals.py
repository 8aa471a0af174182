"""Writing the places of the values that a fit left out, and seeing where the outputs land."""

from dataclasses import replace

from torch import Tensor

from manifold_steer.evaluation.baselines.unsteered import Unsteered
from manifold_steer.manifolds.paths import Route, Trip


def landings(trip: Trip) -> dict[str, Tensor] | None:
    """Whether each input's output lands on each left-out value, `[input, value]`, as 1 or 0.

    Returns:
        Those for the rows "manifold" and "unsteered". None if no value was left out, or if outputs
        give no position of their own: on the fitted outputs, a blend of two neighbours would pass
        for the value between them.
    """
    manifold, space = trip.manifold, trip.manifold.space
    if manifold.is_fitted.all():
        return None
    places = space.coordinates[~manifold.is_fitted]
    # A trip has two waypoints at least. The runner runs equal ones only once.
    standing = replace(trip, start=places, end=places, waypoints=2)
    routes = [Route(standing.points, standing.coordinates), Unsteered().route(standing)]
    results = standing.follow(routes, drop=["outputs"])
    names_position = manifold.task.gives == "answers" and manifold.task.names_values
    if "coordinates" not in results[0] and not names_position:
        return None

    def steps(a: Tensor, b: Tensor) -> Tensor:
        return (space.domain.difference(a, b) / space.step).norm(dim=-1)

    to_nearest_fitted = steps(places[:, None], space.coordinates[manifold.is_fitted]).amin(dim=1)
    found = {}
    for row, outputs in zip(("manifold", "unsteered"), results, strict=True):
        reached = manifold.expressed(outputs)[:, :, 0]
        # An estimate need only be near, but a word must be the very one.
        limit = to_nearest_fitted / 2 if "coordinates" in outputs else 1e-6
        found[row] = (steps(reached, places) < limit).double()
    return found
