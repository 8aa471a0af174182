"""The `manifold-steer` command. It imports torch only once a command runs."""

import sys
from dataclasses import KW_ONLY, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import manifold_steer as ms
from manifold_steer import limits
from manifold_steer.files import check_suffix

app = App(
    name="manifold-steer",
    help="Fit a concept's shape, steer along it, and test that against the straight line.",
    version=lambda: version("manifold-steer"),
    default_parameter=Parameter(negative=()),
)

_BUILT_IN = ("weekdays", "months", "letters", "ages", "grid", "cylinder", "torus", "weekday-steps")
_RESULTS = (".html", ".json", ".csv")


@Parameter(name="*")
@dataclass(frozen=True)
class Job:
    """
    Attributes:
        model: A Hugging Face name or folder.
        concept: weekdays, months, letters, ages, grid, cylinder, torus, weekday-steps, or a CSV,
            JSON Lines or YAML file.
        device: Such as cpu or cuda:0. By default the GPU, if there is one.
        domain: The shape of a concept from a file, if the file does not say.
        remote: Run the model on NDIF.
    """

    model: str = "gpt2"
    concept: str = "months"
    _: KW_ONLY
    device: str | None = None
    domain: Literal["line", "circle"] | None = None
    remote: bool = False

    def output(self, out: Path | None, name: str, *suffixes: str) -> Path:
        """Checked before the work, so that none is wasted."""
        path = out or Path(f"{Path(self.concept).stem}{name}{suffixes[0]}")
        check_suffix(path, *suffixes)
        if path.resolve() == Path(self.concept).resolve():
            raise ValueError(f"{path} is the concept's own file. Choose another --out.")
        return path

    def examples(self) -> Any:
        if self.concept.lower() in _BUILT_IN:
            if self.domain:
                raise ValueError("--domain is for a concept from a file.")
            return getattr(ms.concepts, self.concept.lower().replace("-", "_"))()
        if not Path(self.concept).suffix:
            raise ValueError(
                f"Unknown concept {self.concept!r}: choose {', '.join(_BUILT_IN)}, or give a file."
            )
        return ms.Concept.read(self.concept, domain=self.domain)

    def wrapped(self) -> Any:
        return ms.wrap(self.model, remote=self.remote, device=self.device)


@app.command
def compare(
    job: Job = Job(),
    *,
    layer: int | None = None,
    manifold: Path | None = None,
    pairs: int = 21,
    waypoints: int = 50,
    out: Path | None = None,
) -> None:
    """Test the manifold against the straight line: print the table and write the page.

    Args:
        layer: The block whose output is steered. By default a scan picks it.
        manifold: A file from `fit`, to use in place of a concept and a layer.
        pairs: How many pairs of values to steer between.
        waypoints: On each path.
        out: An .html, .json or .csv file. By default CONCEPT.html.
    """
    if manifold and (layer is not None or job.concept != Job.concept):
        raise ValueError("A saved manifold has its own concept and layer, so give neither.")
    limits.count("pairs", pairs, 1), limits.count("waypoints", waypoints, 2, limits.WAYPOINTS)
    source: Any = ms.load(manifold) if manifold else job.examples()
    path = job.output(out or (manifold and Path(f"{manifold.stem}.html")), "", *_RESULTS)
    if not source.held_out:
        raise ValueError(
            "Nothing is held out to score. Give at least two templates that cover every value."
        )
    model = job.wrapped()
    fitted = source if manifold else ms.fit(model, source, layer)
    result = ms.compare(model, fitted, pairs=pairs, waypoints=waypoints)
    print(f"{result}\n\nWrote {result.save(path)}")


@app.command
def fit(
    job: Job = Job(), *, layer: int | None = None, rank: int = 64, out: Path | None = None
) -> None:
    """Fit a manifold and save it.

    Args:
        layer: The block whose output is fitted. By default a scan picks it.
        rank: The most principal components to keep.
        out: A .safetensors file. By default CONCEPT.safetensors.
    """
    path, concept = job.output(out, "", ".safetensors"), job.examples()
    fitted = ms.fit(job.wrapped(), concept, layer, rank)
    print(f"{fitted}\nWrote {fitted.save(path)}")


@app.command
def scan(job: Job = Job(), *, out: Path | None = None) -> None:
    """Show where a concept is readable and where it is steerable, layer by layer.

    Args:
        out: An .html, .json or .csv file. By default CONCEPT-scan.html.
    """
    path, concept = job.output(out, "-scan", *_RESULTS), job.examples()
    result = ms.scan(job.wrapped(), concept)
    print(f"{result}\n\nWrote {result.save(path)}")


@app.command
def world(*, seed: int = 0, device: str | None = None, out: Path = Path("world.html")) -> None:
    """Steer the car in a Mountain Car world model, which the first run trains and caches.

    Args:
        seed: Of the model and its episodes.
        device: Such as cpu or cuda:0. By default the GPU, if there is one.
        out: An .html file.
    """
    check_suffix(out, ".html")
    from manifold_steer.worlds.tour import tour

    result = tour(ms.worlds.mountain_car(seed, device=device), out, seed=seed)
    print(f"{result}\n\nWrote {out}")


@app.command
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
        length: Of each series.
        steps: Along each sweep.
        samples: The random series for each probe.
        steer: Also test where each factor can be written. This takes most of the time.
        device: Such as cpu or cuda:0. By default the GPU, if there is one.
        out: An .html page, with its table beside it as .csv; or a .csv or .json table alone.
    """
    paths = [out, out.with_suffix(".csv")] if check_suffix(out, *_RESULTS) == ".html" else [out]
    named = [[name for names in factors for name in names.split(",")]] if factors else []
    sizes: dict[str, Any] = {"length": length, "steps": steps, "samples": samples}
    result = ms.sweep(ms.wrap(model, device=device), *named, layers=layers, steer=steer, **sizes)
    print(f"{result}\n\nWrote {' and '.join(str(result.save(path)) for path in paths)}")


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, result_action="return_none")
    except (ValueError, OSError, ImportError, RuntimeError) as error:
        sys.exit(f"manifold-steer: {error}")
