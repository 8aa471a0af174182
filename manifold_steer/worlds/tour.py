"""The page that `manifold-steer world` writes."""

from pathlib import Path
from typing import cast

from manifold_steer.evaluation.compare import compare
from manifold_steer.evaluation.comparison import Comparison
from manifold_steer.manifolds.fit import fit
from manifold_steer.manifolds.steer import steer
from manifold_steer.report import findings
from manifold_steer.report.comparison_page import evidence_sections
from manifold_steer.report.figures import shape
from manifold_steer.report.output_figures import positions
from manifold_steer.report.page import Page, Section
from manifold_steer.worlds.analysis import far_pairs
from manifold_steer.worlds.concepts import position
from manifold_steer.worlds.film import film
from manifold_steer.worlds.model import WorldModel

_START, _END = -0.4, 0.4
"""The film goes from near the bottom of the valley to near the flag."""
_FILM_WAYPOINTS = 49


def tour(model: WorldModel, path: Path, *, seed: int = 0) -> Comparison:
    """Fit the car's position, steer it along both paths, and write what the model drew."""
    manifold = fit(model, position(seed=seed), layer="encoder")
    pairs = far_pairs(manifold, seed=seed)
    compared = compare(model, manifold, pairs=pairs, waypoints=20, prompts=3, seed=seed)
    result = cast(Comparison, compared)
    one_input = result.inputs[:1]
    runs = {
        name: steer(model, manifold, one_input, _START, _END, path=name, waypoints=_FILM_WAYPOINTS)
        for name in ("manifold", "linear")
    }
    sections = [
        findings.section(result.found),
        Section(
            f"What the model draws from {_START} to {_END}",
            [
                "Each waypoint is written into the encoder's latent for one unseen frame. "
                "Drag the slider to play both paths in the left column.",
                film(runs),
            ],
        ),
        Section(
            "Where the car is in those frames",
            [
                "Read from the pixels, by matching real pictures of the car.",
                positions(runs),
            ],
        ),
        Section(
            "The latent curve, and both paths",
            [
                "In the curve's first three principal components. Drag to turn.",
                shape(manifold, runs),
            ],
        ),
        *evidence_sections(result),
    ]
    page = Page(
        title="Mountain Car", headline=result.verdict, setting=result.setting, sections=sections
    )
    page.write(path)
    return result
