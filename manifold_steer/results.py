"""What every result can do: become a table, be drawn, be saved, and show itself in a notebook."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from manifold_steer.devices import cpu_by_default

if TYPE_CHECKING:
    from pandas import DataFrame
    from plotly.graph_objects import Figure

SUFFIXES = (".html", ".json", ".csv")


class NothingToDraw(ValueError):
    """The result is empty, so it has no figure."""


@cpu_by_default
class Result(ABC):
    """The base of every result. A subclass gives `to_frame` and `plot`.

    It may also give `_summary`, to choose what stands above its figure, and `_save`, if it has a
    fuller page than that summary and figure.
    """

    @abstractmethod
    def to_frame(self) -> "DataFrame":
        """The result's numbers in long form: a row for each observation, and labels in columns."""

    @abstractmethod
    def plot(self) -> "Figure":
        """The result's main figure."""

    def save(self, path: str | Path) -> Path:
        """Write the result to a file. A file that this library did not write is never replaced.

        Args:
            path: its suffix chooses the form. ".html" is a page that needs no network, ".csv" is
                the table, and ".json" is the table with the facts about it.

        Returns:
            That path.

        Example:
            >>> result.save("result.html")
        """
        return self._save(Path(path))

    def _save(self, path: Path) -> Path:
        from manifold_steer.report.results import save_result

        return save_result(self, path)

    def _summary(self) -> list["str | DataFrame"]:
        """A headline, and then any further sentences and small tables."""
        return [repr(self)]

    def _ipython_display_(self) -> None:
        from manifold_steer.report.results import display_result

        display_result(self)
