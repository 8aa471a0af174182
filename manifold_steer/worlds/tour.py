"""The page that `manifold-steer world` writes."""

from pathlib import Path

from manifold_steer import api
from manifold_steer.evaluation.comparison import Comparison
from manifold_steer.report import figures, page
from manifold_steer.report.page import Section
from manifold_steer.report.results import evidence_sections
from manifold_steer.worlds.analysis import far_pairs
from manifold_steer.worlds.concepts import position
from manifold_steer.worlds.model import WorldModel


def tour(model: WorldModel, path: Path, *, seed: int = 0) -> Comparison:
    """Fit the car's position, steer it along both paths, and write what the model drew."""
    manifold = api.fit(model, position(seed=seed), "encoder")
    pairs = far_pairs(manifold, seed=seed)
    result = api.compare(model, manifold, pairs=pairs, waypoints=20, prompts=3, seed=seed)
    runs = {
        name: api.steer(model, manifold, result.inputs[:1], -0.4, 0.4, name, waypoints=49)
        for name in ("manifold", "linear")
    }
    sections = [
        Section(
            "What the model draws from −0.4 to 0.4",
            [
                "Each waypoint is written into the encoder's latent for one unseen frame. "
                "Drag the slider to play both paths in the left column.",
                figures.along(runs),
            ],
        ),
        Section(
            "Where the car is in those frames",
            [
                "Read from the pixels, by matching real pictures of the car.",
                figures.positions(runs),
            ],
        ),
        Section(
            "The latent curve, and both paths",
            [
                "In the curve's first three principal components. Drag to turn.",
                figures.shape(manifold, runs),
            ],
        ),
        *evidence_sections(result),
    ]
    page.write(path, "Mountain Car", result.verdict, result.setting, sections)
    return result
