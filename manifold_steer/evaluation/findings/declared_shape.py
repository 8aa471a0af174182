"""Finding 5: the declared shape fits better than its rivals."""

from manifold_steer.evaluation.findings.finding import Finding, untested
from manifold_steer.evaluation.findings.own_order import NO_RECORD, why_few
from manifold_steer.evaluation.layout import Layout
from manifold_steer.evaluation.rivals import misfit, rivals

_SHAPES: dict[tuple[str, ...], str] = {
    ("line", "line"): "sheet",
    ("line", "circle"): "cylinder",
    ("circle", "line"): "cylinder",
    ("circle", "circle"): "torus",
}


def shape(layout: Layout, seed: int = 0) -> Finding:
    """Whether a circle closes, a line does not, each axis counts, and none is mere clusters."""
    if not layout.ordered:
        return untested("shape", "The values are categories, which have no shape to test.")
    if layout.cues == "unknown":
        return untested("shape", f"The shape was not tested, as {NO_RECORD}.")
    if len(layout.panels[0].points) < 4:
        return untested("shape", f"There are too few values to test the shape{why_few(layout)}.")

    kinds = layout.domain.kinds
    declared = _SHAPES.get(kinds, " × ".join(kinds))
    explained = 1 - misfit(layout).share
    found = list(rivals(layout, seed))
    unbeaten = [rival for rival in found if rival.fits != "worse"]
    if not unbeaten:
        sentence = (
            f"The declared {declared} holds up against its rivals (it explains {explained:.0%} of "
            "how the distances between values vary)."
        )
        return Finding("shape", "holds", explained, sentence)

    rival = unbeaten[0]
    if rival.fits == "better":
        sentence = f"The declared {declared} fits worse than {rival.name}."
    else:
        sentence = f"The declared {declared} does not fit clearly better than {rival.name}."
    return Finding("shape", "fails", explained, sentence)
