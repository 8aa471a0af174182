"""`manifold-steer fit`."""

import sys
from pathlib import Path

import manifold_steer as ms
from manifold_steer.cli.job import DEFAULT_JOB, Job, one_or_several
from manifold_steer.cli.output import show_and_save


def fit(
    job: Job = DEFAULT_JOB,
    *,
    layer: list[int] | None = None,
    rank: int = 64,
    out: Path | None = None,
) -> None:
    """Fit a manifold and save it.

    Args:
        layer: The block whose output is fitted. Repeat it for several. By default a scan
            picks one.
        rank: The most principal components to keep.
        out: A .safetensors file. By default CONCEPT.safetensors.
    """
    path = job.output(out, ".safetensors")
    concept = job.load_concept()
    manifold = ms.fit(job.load_model(), concept, one_or_several(layer), rank)
    if shortfall := manifold.task.shortfall:
        print(f"{shortfall} So this manifold is unlikely to steer.", file=sys.stderr)
    show_and_save(manifold, path)
