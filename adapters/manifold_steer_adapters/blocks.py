"""Finding a model's list of blocks."""

from torch import nn


def find_blocks(model: nn.Module, path: str | None, depth: int | None = None) -> list[nn.Module]:
    """The list at `path`. With no path, the one outermost list, of this depth if one is given."""
    lists = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.ModuleList | nn.Sequential) and len(module)
    }
    outermost = [name for name in lists if not any(_is_inside(name, other) for other in lists)]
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


def _is_inside(name: str, other: str) -> bool:
    """The model itself has the empty name."""
    return name != other and (other == "" or name.startswith(f"{other}."))
