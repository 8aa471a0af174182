"""`manifold-steer sweep`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import manifold_steer as ms
from manifold_steer.cli.job import load_model, split_commas
from manifold_steer.cli.output import RESULT_SUFFIXES, show_and_save
from manifold_steer.files import check_output


def sweep(
    model: str = "amazon/chronos-bolt-tiny",
    factors: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    *,
    layers: Annotated[list[int] | None, Parameter(consume_multiple=True)] = None,
    length: int = 256,
    steps: int | None = None,
    samples: int = 1024,
    steer: Annotated[bool, Parameter(negative="--no-steer")] = True,
    device: str | None = None,
    out: Path = Path("sweep.html"),
) -> None:
    """Show which factors of a signal a time-series model holds, in what shape, and where.

    Args:
        model: A forecaster's Hugging Face name or folder.
        factors: phase, frequency, slope, torus, or any parameter, such as spike_time_frac.
            By default the first three, sine_amplitude and spike_time_frac.
        layers: Blocks, counted from 0. By default all, and the embedding.
        length: The number of samples in each series.
        steps: The number of values that each factor takes.
        samples: The number of random series for each probe.
        steer: Also test where each factor can be written. This takes most of the time.
        device: Such as cpu or cuda:0. By default the GPU, if there is one.
        out: An .html page, with its table beside it as .csv; or a .csv or .json table alone.
    """
    paths = [check_output(out, *RESULT_SUFFIXES)]
    if out.suffix.lower() == ".html":
        paths.append(check_output(out.with_suffix(".csv"), ".csv"))
    # Without --factors, the library's own default applies.
    chosen: dict[str, Any] = {"factors": split_commas(",".join(factors))} if factors else {}
    result = ms.sweep(
        load_model(model, device),
        layers=layers,
        length=length,
        steps=steps,
        samples=samples,
        steer=steer,
        **chosen,
    )
    show_and_save(result, *paths)
