"""`manifold-steer compare`."""

from pathlib import Path

import manifold_steer as ms
from manifold_steer import limits
from manifold_steer.cli.job import DEFAULT_JOB, Job, one_or_several
from manifold_steer.cli.output import RESULT_SUFFIXES, show_and_save


def compare(
    job: Job = DEFAULT_JOB,
    *,
    layer: list[int] | None = None,
    manifold: Path | None = None,
    pairs: int | None = None,
    waypoints: int | None = None,
    out: Path | None = None,
) -> None:
    """Test the manifold against the straight line: print the table and write the page.

    Args:
        layer: The block whose output is steered. Repeat it for several. By default a scan
            picks one.
        manifold: A file from `fit`, to use in place of a concept and a layer.
        pairs: How many pairs of values to steer between. By default 21.
        waypoints: How many points to test on each path. By default 50.
        out: An .html, .json or .csv file. By default CONCEPT.html.
    """
    if manifold and (layer is not None or job.concept != DEFAULT_JOB.concept or job.file_options):
        raise ValueError("A saved manifold has its own concept and layer, so give neither.")
    if pairs is not None:
        limits.count("pairs", pairs, 1)
    if waypoints is not None:
        limits.count("waypoints", waypoints, 2, limits.WAYPOINTS)
    if manifold and not out:
        out = Path(f"{manifold.stem}.html")
    path = job.output(out, *RESULT_SUFFIXES)

    source = ms.load(manifold) if manifold else job.load_concept()
    if not source.held_out:
        raise ValueError(
            "Nothing is held out to score. Give at least two templates that cover every value."
        )
    model = job.load_model()
    fitted = (
        ms.fit(model, source, one_or_several(layer)) if isinstance(source, ms.Concept) else source
    )
    show_and_save(ms.compare(model, fitted, pairs=pairs, waypoints=waypoints), path)
