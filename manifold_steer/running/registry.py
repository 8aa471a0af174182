"""Finding the adapter for whatever the user holds."""

import os
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from manifold_steer.running.adapter import Adapter


@cache
def _installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="manifold_steer.adapters")}


def adapt(model: Any, **options: Any) -> Adapter:
    """Ask the entry point named after the package of the model's class, then of each base class.

    So a backend is imported only by someone who already holds one of its models. The entry point
    "name" loads names and folders. One that returns None passes the model on.
    """
    options = {
        key: value for key, value in options.items() if value is not None and value is not False
    }
    if isinstance(model, Adapter):
        if options:
            raise ValueError(
                f"This model is wrapped already, so {', '.join(options)} cannot be set."
            )
        return model
    named = isinstance(model, str | os.PathLike)
    packages = ["name"] if named else [cls.__module__.split(".")[0] for cls in type(model).__mro__]
    for package in dict.fromkeys(packages):
        if package in _installed() and (adapter := _installed()[package].load()(model, **options)):
            return adapter
    raise TypeError(
        f"No adapter takes a {type(model).__name__}. Pass a model, its name, or ms.wrap(...)."
    )
