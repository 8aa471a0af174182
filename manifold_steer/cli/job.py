"""The options that name a model and a concept, which several subcommands share."""

import re
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cyclopts import Parameter

import manifold_steer as ms
from manifold_steer.files import check_output

if TYPE_CHECKING:
    from manifold_steer.running.adapter import Adapter

BUILT_IN_CONCEPTS = (
    *("weekdays", "months", "letters", "ages", "weekday-steps"),
    *("grid", "cylinder", "torus"),
    *("sentiment", "emotions", "seasons"),
)
_FILE_OPTIONS = ("text", "value", "kind", "values", "domain", "period", "axes")


@Parameter(name="*")
@dataclass(frozen=True)
class Job:
    """A model and a concept.

    Attributes:
        model: A Hugging Face name or folder.
        concept: A CSV, JSON, JSON Lines or YAML file, or one of weekdays, months, letters, ages,
            weekday-steps, grid, cylinder, torus, sentiment, emotions and seasons.
        device: Such as cpu or cuda:0. By default the GPU, if there is one.
        remote: Run the model on NDIF.
        text: The file's column of prompts or texts, if it is not called prompt or text.
        value: The file's column of values, if it is not called value or label.
        kind: Whether a value is the word that follows a prompt, or a quality of a whole text.
        values: The file's values in order, with commas between them.
        domain: line, circle or categories, if the file does not say. For two axes: line,circle.
        period: The length of a circle.
        axes: The file's columns of coordinates, with commas between them.
    """

    model: str = "gpt2"
    concept: str = "months"
    _: KW_ONLY
    device: str | None = None
    remote: bool = False
    text: str | None = None
    value: str | None = None
    kind: Literal["prompts", "texts"] | None = None
    values: str | None = None
    domain: str | None = None
    period: float | None = None
    axes: str | None = None

    @property
    def file_options(self) -> list[str]:
        """Those of the options for reading a file that were given."""
        return [f"--{name}" for name in _FILE_OPTIONS if getattr(self, name) is not None]

    def output(self, out: Path | None, *suffixes: str, ending: str = "") -> Path:
        """The file to write, checked before the work so that none is wasted.

        By default it is named after the concept, with `ending` and the first suffix added.
        """
        path = out or Path(f"{Path(self.concept).stem}{ending}{suffixes[0]}")
        concept_file, target = Path(self.concept).expanduser(), path.expanduser()
        if concept_file.is_file() and target.is_file() and target.samefile(concept_file):
            raise ValueError(f"{path} is the concept's own file. Choose another --out.")
        return check_output(path, *suffixes)

    def load_concept(self) -> "ms.Concept":
        name = self.concept.lower().replace("_", "-")
        if name in BUILT_IN_CONCEPTS:
            if self.file_options:
                raise ValueError(f"{self.file_options[0]} is for a concept from a file.")
            return getattr(ms.concepts, name.replace("-", "_"))()
        if not Path(self.concept).suffix:
            choices = ", ".join(BUILT_IN_CONCEPTS)
            raise ValueError(f"Unknown concept {self.concept!r}: choose {choices}, or give a file.")
        kinds = split_commas(self.domain) or []
        try:
            return ms.Concept.read(
                self.concept,
                self.text,
                self.value,
                self.kind,
                values=split_commas(self.values),
                domain=kinds if len(kinds) > 1 else self.domain,
                period=self.period,
                axes=split_commas(self.axes),
            )
        except ValueError as error:
            raise ValueError(_with_flags(str(error))) from error

    def load_model(self) -> "Adapter":
        return load_model(self.model, self.device, self.remote)


DEFAULT_JOB = Job()


def load_model(name: str, device: str | None, remote: bool = False) -> "Adapter":
    """A model by its name or folder."""
    try:
        return ms.wrap(name, remote=remote, device=device)
    except (ValueError, ImportError):
        raise
    except Exception as error:  # Each format of weights has its own error for a damaged file.
        raise ValueError(f"Cannot load the model {name!r}: {error}") from error


def split_commas(option: str | None) -> list[str] | None:
    """The items of an option such as `--axes lat,lon`."""
    if option is None:
        return None
    return [item.strip() for item in option.split(",") if item.strip()]


def one_or_several(layers: list[int] | None) -> int | list[int] | None:
    """A repeatable `--layer`, as the library takes it."""
    return layers[0] if layers and len(layers) == 1 else layers


def _with_flags(message: str) -> str:
    """A message from the library, with advice such as `kind="texts"` as `--kind texts`."""

    def as_flag(match: re.Match[str]) -> str:
        name, argument = match[1], match[2]
        if argument is None:
            return f"--{name}"
        items = re.findall(r"""['"]([^'"]+)['"]""", argument)
        return f"--{name} {','.join(items) or repr('')}"

    keywords = "|".join(_FILE_OPTIONS)
    return re.sub(rf'(?<= )({keywords})=("\w+"|\[[^\]]*\])?', as_flag, message)
