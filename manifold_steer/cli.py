"""The `manifold-steer` command. It imports torch only once a command runs."""

import sys
from dataclasses import KW_ONLY, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from cyclopts import App, Parameter

import manifold_steer as ms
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
        return ms.Concept.read(self.concept, self.domain)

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


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, result_action="return_none")
    except (ValueError, OSError, ImportError, RuntimeError) as error:
        sys.exit(f"manifold-steer: {error}")
