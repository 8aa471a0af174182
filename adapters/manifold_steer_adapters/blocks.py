"""Finding a model's list of blocks."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from torch import nn


def find_blocks(model: nn.Module, path: str | None, depth: int | None = None) -> list[nn.Module]:
    """The list at `path`. With no path, the one outermost list, of this depth if one is given."""
    lists, outermost = _lists(model), outermost_lists(model)
    candidates = [name for name in outermost if depth in (None, len(lists[name]))]
    if path is None and len(candidates) == 1:
        return list(lists[candidates[0]])
    if path in lists:
        return list(lists[path])
    problem = "Cannot tell where the blocks are" if path is None else f"No blocks are at {path!r}"
    names = ", ".join(repr(name) for name in outermost[:8]) or "none"
    raise ValueError(
        f'{problem} in {type(model).__name__}. Name them: ms.wrap(model, layers="path.to.blocks"). '
        f"Its lists are: {names}."
    )


def outermost_lists(model: nn.Module) -> list[str]:
    """The paths of the lists of modules that lie in no other."""
    lists = _lists(model)
    return [name for name in lists if not any(_is_inside(name, other) for other in lists)]


def parameter_names(module_type: type[nn.Module]) -> list[str]:
    """Those of a module's `forward`, in order."""
    return _parameter_names(module_type.forward)


def named_arguments(
    module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """All the arguments of a forward call, by name."""
    return dict(zip(parameter_names(type(module)), args, strict=False)) | kwargs


@cache
def _parameter_names(method: Callable[..., object]) -> list[str]:
    return list(inspect.signature(method).parameters)[1:]


def _lists(model: nn.Module) -> dict[str, nn.ModuleList | nn.Sequential]:
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.ModuleList | nn.Sequential) and len(module)
    }


def _is_inside(name: str, other: str) -> bool:
    """The model itself has the empty name."""
    return name != other and (other == "" or name.startswith(f"{other}."))
