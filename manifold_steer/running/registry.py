"""Finding the adapter for whatever the user holds."""

import os
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from torch import Tensor

from manifold_steer.devices import cpu_by_default
from manifold_steer.running.adapter import Adapter, Model
from manifold_steer.running.readout import FunctionReadout, Outputs, Readout


@cpu_by_default
def wrap(
    model: Model,
    tokenizer: Any = None,
    remote: bool = False,
    layers: str | None = None,
    *,
    readout: Readout | Callable[[Any], Tensor | Outputs] | None = None,
    device: str | None = None,
    **options: Any,
) -> Adapter:
    """Say what cannot be inferred about a model. Most models need no wrapping.

    Args:
        model: a Hugging Face name or folder, or any backend's model.
        tokenizer: the tokenizer itself, for a model whose name does not lead to it.
        remote: whether to run the model on NDIF.
        layers: the path to the model's list of blocks, such as "encoder.layers".
        readout: what to read from the model's output: a `Readout`, or a function that gives the
            behavior `[row, ...]`.
        device: where to load a model that is given by name. By default a GPU, if there is one.
        **options: a backend's own, such as a forecaster's `horizon`.

    Returns:
        A wrapped model, which every other call takes as `model`.

    Example:
        >>> model = ms.wrap(network, layers="encoder.layers", readout=lambda out: out[:, -1])
    """
    if isinstance(tokenizer, str):
        raise TypeError(f"Pass the tokenizer itself, and not its name, {tokenizer!r}.")
    if readout is not None and not isinstance(readout, Readout):
        if isinstance(readout, type) or not callable(readout):
            raise TypeError(f"A readout is a Readout object or a function, not {readout!r:.60}.")
        readout = FunctionReadout(readout)
    options.update(
        tokenizer=tokenizer, remote=remote or None, layers=layers, readout=readout, device=device
    )
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(model, Adapter):
        if given:
            raise ValueError(f"This model is wrapped already, so {', '.join(given)} cannot be set.")
        return model
    for name in _entry_point_names(model):
        entry_point = _entry_points().get(name)
        if entry_point and (adapter := entry_point.load()(model, **given)):
            return adapter
    raise TypeError(
        f"No adapter takes a {type(model).__name__}. Pass a model, its name, or ms.wrap(...)."
    )


def _entry_point_names(model: Model) -> list[str]:
    """The package of the model's class, then of each base class. "name" loads names and folders.

    So a backend is imported only by someone who already holds one of its models. An entry point
    that returns None passes the model on to the next.
    """
    if isinstance(model, str | os.PathLike):
        return ["name"]
    packages = []
    for cls in type(model).__mro__:
        # A subpackage comes first, so that a new generation can have an adapter of its own.
        parts = cls.__module__.split(".")
        packages += [".".join(parts[:count]) for count in range(len(parts), 0, -1)]
    return list(dict.fromkeys(packages))


@cache
def _entry_points() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="manifold_steer.adapters")}
