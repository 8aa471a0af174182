"""The paper's analysis of Mountain Car, with what the decoded pixels say beside it.

pandas and the scores are slow to load, and steering needs neither, so they are imported late.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.concept import Concept
from manifold_steer.devices import cpu_by_default
from manifold_steer.geometry.simplex import cheapest
from manifold_steer.manifolds import writes
from manifold_steer.manifolds.binding import bind
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.paths import Pullback
from manifold_steer.manifolds.steer import steer
from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.running.adapter import Adapter, Model
from manifold_steer.running.features import features
from manifold_steer.running.registry import wrap
from manifold_steer.running.runner import Runner
from manifold_steer.worlds.concepts import unseen
from manifold_steer.worlds.model import WorldModel
from manifold_steer.worlds.rollouts import clips

if TYPE_CHECKING:
    import pandas as pd

_WAYPOINTS = 31
_REAL_FRAMES = 1000
_STAGE_BINS = 100
_STAGE_SCORES = ("spearman_latent_vs_linear", "spearman_latent_vs_geodesic")


@cpu_by_default
def far_pairs(
    manifold: Manifold, count: int = 30, *, apart: float = 0.4, seed: int = 0
) -> list[tuple[float, float]]:
    """Sample pairs of a curve's values that lie far apart, where a straight line goes most wrong.

    Args:
        manifold: A fitted curve.
        count: How many pairs.
        apart: The least distance between the two values of a pair.
        seed: Fixes the sample.

    Returns:
        A list of (start, end).

    Example:
        >>> ms.compare(model, position, pairs=ms.worlds.far_pairs(position, 10))
    """
    places = manifold.space.coordinates[:, 0]
    candidates = ((places[:, None] - places).abs() >= apart).nonzero()
    if len(candidates) < limits.count("count", count, 1):
        raise ValueError(f"Only {len(candidates)} pairs are {apart} or more apart, not {count}.")
    generator = torch.Generator().manual_seed(seed)
    chosen = torch.randperm(len(candidates), generator=generator, device="cpu")[:count]
    return [(start, end) for start, end in places[candidates[chosen]].tolist()]


@cpu_by_default
def beliefs(
    model: WorldModel, manifold: Manifold, *, points: int = 128, temperature: float = 0.5
) -> Adapter:
    """Wrap a world model so that it gives the paper's measure of behavior in place of frames.

    That measure is a softmax of −distance / temperature, from the encoder's latent to points along
    the manifold. It is made from the manifold, so their agreement is partly circular.

    Args:
        model: The world model.
        manifold: A curve that was fitted at its encoder.
        points: How many points along the curve the softmax is over.
        temperature: A lower one gives a sharper distribution.

    Returns:
        A wrapped model, which `ms.fit` and `ms.steer` take.

    Example:
        >>> believing = ms.worlds.beliefs(model, position)
        >>> paper = ms.fit(believing, ms.worlds.position(), layer="encoder", bins=400)
    """
    if manifold.layer != "encoder" or manifold.space.domain.ndim > 1:
        raise ValueError(f"The paper's behavior needs a curve in the encoder, not {manifold}.")
    if not temperature > 0:
        raise ValueError(f"temperature must be positive, not {temperature}.")
    places = manifold.spline.mesh(limits.count("points", points, 2))[:, 0]
    centres = manifold.point(places)

    def skip_the_cell(latent: Tensor, *action_and_state: Tensor | None) -> Tensor:
        return latent

    def belief(latent: Tensor) -> Tensor:
        # The product form of a distance loses its digits near 0, which is where these matter.
        by_differences = "donot_use_mm_for_euclid_dist"
        distances = torch.cdist(latent, centres.to(latent), compute_mode=by_differences)
        return (-distances / temperature).softmax(1)

    return wrap(model, update=skip_the_cell, decoder=belief)


@cpu_by_default
def pullback_sweep(
    model: WorldModel,
    believing: Adapter | WorldModel,
    paper: Manifold,
    *,
    alphas: Sequence[float] = (0, 2, 5, 10, 50),
    controls: int = 16,
    pairs: int = 30,
    seed: int = 0,
) -> "pd.DataFrame":
    """Measure how near the straight line, the manifold and each pullback stay to the fitted curve.

    Args:
        model: The world model, which draws each path's frames.
        believing: What `beliefs` gave, or the model itself to pull back through its pixels.
        paper: A curve that was fitted on `believing`.
        alphas: There is a pullback for each. It follows the cheapest path of behaviors, where a
            unit of length costs exp(alpha × the distance to natural behavior).
        controls: A pullback's 31 waypoints lie on a spline through this many free vectors. So 31
            frees them all, as in the paper.
        pairs: How many pairs of far places to steer between.
        seed: Fixes the pairs, and the unseen episodes.

    Returns:
        A row for each path and pair, of means over the waypoints. `to_spline` is the distance to
        the fitted curve, which is 0 for the manifold's path. `to_latents` is the distance to the
        nearest latent of a real, unseen frame. `position_error` and `sharpness` are those of the
        car in the decoded frame.

    Example:
        >>> table = ms.worlds.pullback_sweep(model, believing, paper, alphas=(0, 50), pairs=3)
        >>> table.groupby("path").mean()
    """
    import pandas as pd

    start, end = paper.space.coordinates.new_tensor(far_pairs(paper, pairs, seed=seed)).T
    held_out_inputs = [clip for clip, _ in paper.held_out]
    inputs = [held_out_inputs[pair % len(held_out_inputs)] for pair in range(pairs)]
    real = clips(unseen(seed=seed), _REAL_FRAMES, length=1)
    real_inputs = list(zip(real.frames, real.actions, strict=True))
    real_latents = features(believing, real_inputs, ["encoder"])["encoder"]

    paths: dict[str, Literal["linear", "manifold"] | Pullback] = {
        "linear": "linear",
        "manifold": "manifold",
    }
    for alpha in alphas:
        targets = cheapest(paper.behavior, start[:, None], end[:, None], alpha, _WAYPOINTS)
        paths[f"pullback, α = {alpha:g}"] = Pullback(targets, controls)

    drawing = bind(model, paper).runner(inputs)
    tables = {}
    for name, path in paths.items():
        run = steer(
            believing, paper, inputs, start, end, path=path, write="full", waypoints=_WAYPOINTS
        )
        measures = _path_measures(run, paper, drawing, real_latents)
        tables[name] = pd.DataFrame({key: each.mean(1).numpy() for key, each in measures.items()})
    return pd.concat(tables, names=["path", "pair"])


@cpu_by_default
def stages(model: Model, concept: Concept, *, seed: int = 0) -> "pd.DataFrame":
    """Measure how well the encoder, and then the state, holds each axis of a concept.

    Args:
        model: A world model, or any recurrent one that `ms.wrap` has wrapped.
        concept: One with continuous values on lines, such as `position_velocity()`.
        seed: Fixes how the examples are split for the probes.

    Returns:
        A row for each site and quantity. `probe_r2` is a ridge probe's, on examples that it was not
        fitted to. The two Spearman scores are those of `ms.score`, with the examples in 100 bins
        along that axis. They say how well straight distances, and those along the curve, keep the
        order.

    Example:
        >>> ms.worlds.stages(model, ms.worlds.position_velocity())
    """
    import pandas as pd

    from manifold_steer.clouds.scores import score
    from manifold_steer.evaluation.probes import probe_parameters

    if concept.values is not None or "circle" in concept.domain.kinds:
        raise ValueError(f"stages needs a continuous concept on lines, not {concept}.")
    inputs, labels = zip(*concept.examples, strict=True)
    clouds = features(model, inputs, ["encoder", "state"])
    truth = torch.tensor(labels, device="cpu").reshape(len(labels), -1)  # [example, quantity]
    quantities = concept.axes or [f"axis {axis}" for axis in range(truth.shape[1])]
    probes = probe_parameters(clouds, truth, quantities, seed=seed)
    probe_r2 = probes.set_index(["layer", "target"])["score"]

    rows = {}
    for site, points in clouds.items():
        for quantity, values in zip(quantities, truth.T, strict=True):
            scores = score(points, _binned(values))
            row = {"probe_r2": probe_r2[site, quantity]}
            rows[site, quantity] = row | {key: scores[key] for key in _STAGE_SCORES}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["site", "quantity"])


def _path_measures(
    run: Trajectory, paper: Manifold, drawing: Runner, real_latents: Tensor
) -> dict[str, Tensor]:
    """The columns of `pullback_sweep` for one path, each `[pair, waypoint]`."""
    # The run's own model may give no frames, so its waypoints are written into the real one too.
    destination = writes.Destination(run.route.points, run.route.coordinates)
    intervention = writes.intervention(paper.parts(), "full", destination)
    (drawn,) = drawing.run([intervention], drop=["outputs"])
    points, commanded = run.route.points, run.route.coordinates
    nearest_on_curve = paper.spline(paper.spline.locate(points))
    latents = paper.subspace.lift(points).float()
    return {
        "to_spline": (points - nearest_on_curve).norm(dim=-1),
        "to_latents": torch.cdist(latents, real_latents).amin(-1),
        "position_error": (drawn["coordinates"] - commanded)[..., 0].abs(),
        "sharpness": drawn["sharpness"],
    }


def _binned(values: Tensor) -> Tensor:
    """The coordinate `[example, 1]` of each value's bin, as a fit would bin them."""
    labels_alone = Concept([(None, value) for value in values])
    space, bin_of_value = labels_alone.nodes(_STAGE_BINS)
    return space.coordinates[bin_of_value]
