"""`manifold-steer scan`."""

from pathlib import Path

import manifold_steer as ms
from manifold_steer.cli.job import DEFAULT_JOB, Job
from manifold_steer.cli.output import RESULT_SUFFIXES, show_and_save


def scan(job: Job = DEFAULT_JOB, *, out: Path | None = None) -> None:
    """Show where a concept is readable and where it is steerable, layer by layer.

    Args:
        out: An .html, .json or .csv file. By default CONCEPT-scan.html.
    """
    path = job.output(out, *RESULT_SUFFIXES, ending="-scan")
    concept = job.load_concept()
    show_and_save(ms.scan(job.load_model(), concept), path)
