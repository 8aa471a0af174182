"""The paper's analysis of Mountain Car, with what the decoded pixels say beside it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.concept import Concept
from manifold_steer.geometry.simplex import cheapest
from manifold_steer.manifolds import writes
from manifold_steer.manifolds.binding import bind
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.paths import Pullback
from manifold_steer.manifolds.steer import steer
from manifold_steer.running.adapter import Adapter
from manifold_steer.running.features import features
from manifold_steer.running.registry import wrap
from manifold_steer.worlds.concepts import unseen
from manifold_steer.worlds.model import WorldModel
from manifold_steer.worlds.rollouts import clips

if TYPE_CHECKING:
    import pandas as pd

_WAYPOINTS = 31


def far_pairs(
    manifold: Manifold, count: int = 30, *, apart: float = 0.4, seed: int = 0
) -> list[tuple[float, float]]:
    """A uniform sample of (start, end) among a curve's values that are at least this far apart."""
    u = manifold.space.coordinates[:, 0]
    far = ((u[:, None] - u).abs() >= apart).nonzero()
    if len(far) < limits.count("count", count, 1):
        raise ValueError(f"Only {len(far)} pairs are {apart} or more apart, not {count}.")
    order = torch.randperm(len(far), generator=torch.Generator().manual_seed(seed))
    return [(start, end) for start, end in u[far[order[:count]]].tolist()]


def beliefs(
    model: WorldModel, manifold: Manifold, *, points: int = 128, temperature: float = 0.5
) -> Adapter:
    """The model with the paper's behavior, softmax(−‖v − μ‖ / temperature), in place of frames.

    v is the encoder's latent, and μ are points along the manifold. So this behavior is made from
    the manifold, and their agreement is partly circular.
    """
    if manifold.layer != "encoder" or manifold.space.domain.ndim > 1:
        raise ValueError(f"The paper's behavior needs a curve in the encoder, not {manifold}.")
    if not temperature > 0:
        raise ValueError(f"temperature must be positive, not {temperature}.")
    centres = manifold.point(manifold.spline.mesh(limits.count("points", points, 2))[:, 0])

    def belief(latent: Tensor) -> Tensor:
        # The product form of a distance loses its digits near 0, which is where these matter.
        exact = "donot_use_mm_for_euclid_dist"
        return (-torch.cdist(latent, centres.to(latent), compute_mode=exact) / temperature).softmax(
            1
        )

    return wrap(model, update=lambda latent, *_: latent, decoder=belief)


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
    """How near the chord, the manifold and the pullback at each alpha stay to the manifold.

    `believing` is from `beliefs`, or is the model itself to pull back through its pixels, and
    `paper` is fitted on it. Each pullback has 31 waypoints on a spline through `controls` free
    vectors, so 31 frees them all, as in the paper.

    There is a row for each path and pair. Its columns are means over the waypoints:

    - to_spline: the distance to the fitted curve, which is 0 for the manifold path.
    - to_latents: the distance to the nearest latent of a frame from an unseen episode.
    - position_error and sharpness: of the car in the decoded frame.
    """
    import pandas as pd

    ends = far_pairs(paper, pairs, seed=seed)
    start, end = torch.tensor(ends, dtype=torch.float64).T
    inputs = [paper.held_out[i % len(paper.held_out)][0] for i in range(pairs)]
    frames = clips(unseen(seed=seed), 1000, 1)
    real = features(believing, zip(frames.frames, frames.actions, strict=True), ["encoder"])[
        "encoder"
    ]
    arms: dict[str, Any] = {"linear": "linear", "manifold": "manifold"}
    for alpha in alphas:
        targets = cheapest(paper.behavior, start[:, None], end[:, None], alpha, _WAYPOINTS)
        arms[f"pullback, α = {alpha:g}"] = Pullback(targets, controls)

    drawing, tables = bind(model, paper).runner(inputs), {}
    for name, path in arms.items():
        run = steer(believing, paper, inputs, start, end, path, "full", _WAYPOINTS)
        destination = writes.Destination(run.route.points, run.route.coordinates)
        intervention = writes.intervention(paper.parts(), "full", destination)
        (drawn,) = drawing.run([intervention], drop=["outputs"])
        nearest = paper.locate(run.points)
        columns = {
            "to_spline": (run.route.points - paper.spline(nearest[..., None])).norm(dim=-1),
            "to_latents": torch.cdist(run.points, real).amin(-1),
            "position_error": (drawn["coordinates"][..., 0] - run.coordinates).abs(),
            "sharpness": drawn["sharpness"],
        }
        tables[name] = pd.DataFrame({key: x.mean(1).numpy() for key, x in columns.items()})
    return pd.concat(tables, names=["path", "pair"])


def stages(model: Any, concept: Concept, *, seed: int = 0) -> "pd.DataFrame":
    """Each axis of a concept at the encoder, then in the state: where is it there, and where not?

    - probe_r2: of a ridge probe, on examples that it was not fitted to.
    - the rest: `ms.score` of the examples in 100 bins along that axis, which says how well
      straight and along-the-curve distances keep the order.
    """
    import pandas as pd

    from manifold_steer.clouds.scores import score
    from manifold_steer.evaluation.probes import probe_parameters

    if concept.values is not None or "circle" in concept.domain.kinds:
        raise ValueError(f"stages needs a continuous concept on lines, not {concept}.")
    inputs, labels = zip(*concept.examples, strict=True)
    sites = features(model, inputs, ["encoder", "state"])
    truth = torch.tensor(labels).reshape(len(labels), -1)
    names = concept.axes or [f"axis {i}" for i in range(truth.shape[1])]
    probes = probe_parameters(sites, truth, names, seed=seed).set_index(["layer", "target"])
    kept = ("spearman_latent_vs_linear", "spearman_latent_vs_geodesic")
    rows = {}
    for site, points in sites.items():
        for name, axis in zip(names, truth.T, strict=True):
            space, node = Concept([(None, x) for x in axis]).nodes(100)
            scores = score(points, space.coordinates[node])
            rows[site, name] = {"probe_r2": probes["score"][site, name]} | {
                key: scores[key] for key in kept
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["site", "quantity"])
