"""Finding 3: the curve beats the straight line."""

import torch

from manifold_steer.evaluation.findings.errors import Errors
from manifold_steer.evaluation.findings.finding import Finding, untested
from manifold_steer.evaluation.findings.write_steers import steers
from manifold_steer.evaluation.layout import Layout

LEAST_GAIN = 0.1  # of the straight line's error
LEAST_GAIN_OF_UNSTEERED = 0.001  # halving an error that is next to nothing is no gain
LEAST_BEND = 0.02  # an arc of about 60 degrees


def curve(errors: Errors, layout: Layout, *further: Errors) -> Finding:
    """Whether following the manifold does better than the straight line between the same ends.

    Args:
        errors: of the rows "manifold" and "linear", and of "unsteered" for scale.
        layout: the centroids, which show whether there is a bend at all.
        further: other measures, on none of which the straight line may do better.
    """
    if obstacle := errors.obstacle("linear"):
        return untested("curve", f"The curve was not tested against the line, as {obstacle}.")
    gain = errors.gain_over("linear")

    def fails(sentence: str) -> Finding:
        return Finding("curve", "fails", gain.share, sentence)

    least = LEAST_GAIN * gain.theirs
    if "unsteered" in errors.rows:
        least = max(least, LEAST_GAIN_OF_UNSTEERED * float(errors.rows["unsteered"].nanmean()))
    is_large = gain.theirs - gain.ours > least

    if (share := bend(layout)) < LEAST_BEND:
        # Unevenly spaced values favour the manifold, though it runs along the same line.
        proviso = ", once its strength is set for each value" if is_large else ""
        return fails(
            f"The shape is straight: a vector does as well{proviso} "
            f"({share:.1%} of the centroids' variance is bend; {gain})."
        )
    if gain.high < -least:
        return fails(f"The straight line beat the manifold ({gain}).")
    # Two paths that both do nothing also tie, and that says nothing about the shape.
    with_unsteered = [measure for measure in further if "unsteered" in measure.rows]
    does_steer = steers(errors, *with_unsteered).status != "fails"
    if does_steer and not is_large and gain.high <= 2 * least:
        return fails(f"For steering, the shape is straight: a vector does as well ({gain}).")
    if not is_large or not gain.low > 0:
        return fails(f"The manifold did not clearly beat the straight line ({gain}).")
    for measure in further:
        other = measure.gain_over("linear")
        if other.ours > other.theirs:
            won = f"The manifold beat the straight line on one measure ({gain})"
            return fails(f"{won}, but lost on another ({other}).")
    return Finding("curve", "holds", gain.share, f"The manifold beat the straight line ({gain}).")


def bend(layout: Layout) -> float:
    """The share of the centroids' variance, noise aside, that lies off their best straight line.

    On a surface, the line is a plane.
    """
    points = layout.points.double() - layout.points.double().mean(0)
    flat = torch.linalg.svd(points, full_matrices=False).Vh[: layout.domain.ndim]
    total = points.square().sum()
    off = total - (points @ flat.T).square().sum()
    if layout.noise is not None:
        noise = layout.noise.double()
        total = total - noise.square().sum()
        off = off - (noise.square().sum() - (noise @ flat.T).square().sum())
    return float((off / total).clamp(0, 1)) if total > 0 else 0.0
