"""Constructors of `Concept` that are written above the core, which may not import them."""

from collections.abc import Callable
from importlib.metadata import entry_points


class Provided:
    """Stands for the function of the entry point that has this attribute's name.

    That function is loaded when it is first used, and brings its own signature and docstring.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Callable[..., object]:
        for entry_point in entry_points(group="manifold_steer.concepts", name=self._name):
            return entry_point.load()
        raise AttributeError(
            f"{owner.__name__}.{self._name} needs manifold-steer's entry points. Install the "
            "package again with pip."
        )
