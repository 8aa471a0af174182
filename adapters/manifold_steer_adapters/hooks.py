"""Temporary changes to torch modules. Each is undone when its block ends, on an error too."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


def hidden(output: Any) -> Tensor:
    """The activation in a block's output: the tensor itself, or the first item."""
    return output if isinstance(output, Tensor) else output[0]


def with_hidden(output: Any, new: Tensor | None) -> Any:
    """The output with another activation, keeping its type and its other items."""
    if isinstance(output, Tensor | None):
        return new
    if isinstance(output, dict):  # a dataclass-like output, which also takes an index
        return type(output)(**{**output, next(iter(output)): new})
    items = [new, *output[1:]]
    return output._make(items) if hasattr(output, "_make") else type(output)(items)


class _Rewrite:
    def __init__(self, function: Callable[[Tensor], Tensor | None]) -> None:
        self.function = function

    def __call__(self, module: nn.Module, args: Any, output: Any) -> Any:
        new = self.function(hidden(output))
        return None if new is None else with_hidden(output, new)


@contextmanager
def rewriting(module: nn.Module, function: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
    """Show a module's activation to a function, which may return another.

    Ours run before the user's hooks, so that those see the steered value, and oldest first.
    """
    hooks: Any = module._forward_hooks
    older = [key for key, hook in hooks.items() if isinstance(hook, _Rewrite)]
    with module.register_forward_hook(_Rewrite(function), prepend=True):
        for key in reversed(older):
            hooks.move_to_end(key, last=False)
        yield


@contextmanager
def before(module: nn.Module, function: Callable[[nn.Module, Any, Any], Any]) -> Iterator[None]:
    """Show each call's arguments and keyword arguments to a function."""
    with module.register_forward_pre_hook(function, with_kwargs=True):
        yield


@contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Shadow a method on one object. Other libraries shadow `forward` too, so put theirs back."""
    own = vars(owner)
    previous = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(previous)


@contextmanager
def together(contexts: Iterable[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        yield


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn dropout off, and restore each submodule's own mode."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


def jittered(modules: Iterable[nn.Module]) -> Any:
    """Give each module's activation one more rounding error of its own dtype."""
    generator = torch.Generator().manual_seed(0)

    def jitter(h: Tensor) -> Tensor:
        noise = torch.randn(h.shape, generator=generator).to(h.device)
        return (h + h * noise * torch.finfo(h.dtype).eps).to(h.dtype)

    return together(rewriting(module, jitter) for module in modules)


class Stop(Exception):
    """Ends a forward pass whose rest is not needed."""


def find_blocks(model: nn.Module, path: str | None, depth: int | None = None) -> list[nn.Module]:
    """The list of blocks: at `path`, or else the outermost list that could be it."""
    kinds = nn.ModuleList | nn.Sequential
    lists = {name: m for name, m in model.named_modules() if isinstance(m, kinds) and len(m)}
    outer = [
        name
        for name in lists
        if not any(name.startswith(f"{o}.".lstrip(".")) for o in lists if o != name)
    ]
    if path is None:
        fitting = [name for name in outer if depth in (None, len(lists[name]))]
        if len(fitting) == 1:
            return list(lists[fitting[0]])
    elif path in lists:
        return list(lists[path])
    problem = (
        "Cannot tell where the blocks are" if path is None else f"No list of blocks is at {path!r}"
    )
    raise ValueError(
        f'{problem} in {type(model).__name__}. Name it: ms.wrap(model, layers="path.to.blocks"). '
        f"Its lists are: {', '.join(map(repr, outer[:8])) or 'none'}."
    )
