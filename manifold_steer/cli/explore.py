"""`manifold-steer explore`."""

import webbrowser
from collections.abc import Callable
from functools import partial
from pathlib import Path

import manifold_steer as ms
from manifold_steer import extras, limits
from manifold_steer.cli.job import BUILT_IN_CONCEPTS, DEFAULT_JOB, Job, one_or_several

_HIGHEST_PORT = 65_535


def explore(
    job: Job = DEFAULT_JOB,
    *,
    layer: list[int] | None = None,
    manifold: list[str] | None = None,
    port: int | None = None,
    browser: bool = False,
) -> None:
    """Turn a dial on a local page, and watch the manifold beside the straight line.

    CONCEPT may also be a saved manifold: a .safetensors file, or an hf:// address.

    Args:
        layer: The block at which CONCEPT is fitted. Repeat it for several. By default a scan
            picks one.
        manifold: A further saved manifold to list on the page. Repeat it for several.
        port: By default the first free one from 7860.
        browser: Open the page in a browser.
    """
    extras.require("gradio", "explore")
    if port is not None:
        limits.count("--port", port, 1, _HIGHEST_PORT)
    from manifold_steer.explore.page import launch
    from manifold_steer.explore.workbench import Workbench

    # Every file is read first, so that a mistake in one is reported before the model loads.
    is_saved = Path(job.concept).suffix.lower() == ".safetensors"
    if is_saved and (layer or job.file_options):
        option = "--layer" if layer else job.file_options[0]
        raise ValueError(f"{option} is for a concept to fit, and {job.concept} is already fitted.")
    first = ms.load(job.concept) if is_saved else job.load_concept()
    saved = {path: ms.load(path) for path in manifold or []}
    model = job.load_model()

    def fit_first() -> ms.Manifold:
        if isinstance(first, ms.Manifold):
            return first
        return ms.fit(model, first, one_or_several(layer))

    def fit_built_in(name: str) -> ms.Manifold:
        return ms.fit(model, Job(concept=name).load_concept())

    sources: dict[str, Callable[[], ms.Manifold]] = {job.concept: fit_first}
    for path in saved:
        sources.setdefault(path, partial(saved.__getitem__, path))
    for name in BUILT_IN_CONCEPTS:
        sources.setdefault(name, partial(fit_built_in, name))
    workbench = Workbench(model, sources)
    for path in saved:
        workbench.manifold(path)  # refuses one that was fitted on another model

    page = launch(workbench, port=port)
    print(f"Open {page.local_url} in a browser. Ctrl+C stops it.", flush=True)
    if browser:
        webbrowser.open(str(page.local_url))
    page.block_thread()
