"""A model's own cache or recurrent state, which passes add to just as `generate` does.

Each architecture has a class of its own for it, so nothing here relies on one. A state is taken to
be any nest of objects, lists and dicts whose tensors have the rows on one of their first two axes.
"""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class Continuation:
    """Rows that are padded on the left, of which some slots have run.

    Attributes:
        real: `[row, slot]`, False at padding. It includes the slots that are still to run.
        done: how many slots have run. A backend moves this on, and keeps `state` up to date.
        state: the model's cache of those slots.
        keeps_state: whether a later pass will need the cache.
    """

    real: Tensor
    done: int = 0
    state: Any = None
    keeps_state: bool = True

    def mask(self, length: int) -> Tensor:
        """`[row, slot]`, for all that has run and this many more slots."""
        return self.real[:, : self.done + length].long()

    def positions(self, length: int) -> Tensor:
        """Of the next slots, `[row, length]`."""
        return (self.mask(length).cumsum(dim=1) - 1).clamp_min(0)[:, self.done :]

    def select(self, rows: Tensor, skipped: int = 0, depth: int = 0) -> "Continuation":
        """A copy of these rows, which can be continued without changing this one.

        The first `skipped` of the model's `depth` blocks will not run, so their caches are shared
        and not copied. They are only asked for their length.
        """
        state = select_rows(self.state, rows, len(self.real), skipped, depth)
        return replace(self, real=self.real[rows], state=state)

    def row_bytes(self, skipped: int, depth: int) -> int:
        """The memory that `select` takes for each row."""
        return sum(x.nbytes for x in _tensors(self.state, skipped, depth)) // len(self.real)

    def differentiable(self) -> AbstractContextManager[Any]:
        """A recurrent state is overwritten in place, so the backward pass must keep a copy."""
        if not torch.is_grad_enabled():
            return nullcontext()
        storages = {x.untyped_storage().data_ptr() for x in _tensors(self.state, 0, 0)}

        def save(x: Tensor) -> Tensor:
            is_state = type(x) is Tensor and x.untyped_storage().data_ptr() in storages
            return x.detach().clone() if is_state else x.detach()

        return torch.autograd.graph.saved_tensors_hooks(save, lambda x: x)


def select_rows(value: Any, rows: Tensor, count: int, skipped: int = 0, depth: int = 0) -> Any:
    """A copy of a nest of tensors that have `count` rows, with just these rows."""

    def select(x: Tensor) -> Tensor:
        if count not in x.shape[:2]:
            return x.clone()
        return x.index_select(x.shape.index(count), rows.to(x.device))

    return _mapped(value, select, skipped, depth)


def _tensors(value: Any, skipped: int, depth: int) -> list[Tensor]:
    found: list[Tensor] = []

    def note(x: Tensor) -> Tensor:
        found.append(x)
        return x

    _mapped(value, note, skipped, depth)
    return found


def _mapped(value: Any, change: Callable[[Tensor], Tensor], skipped: int, depth: int) -> Any:
    """A list with an entry for each block keeps its first entries as they are."""
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in (list, tuple):
        kept = skipped if len(value) == depth else 0
        changed = [_mapped(x, change, 0 if kept else skipped, depth) for x in value[kept:]]
        return type(value)([*value[:kept], *changed])
    if isinstance(value, Mapping):
        return {key: _mapped(x, change, 0, depth) for key, x in value.items()}
    is_configuration = hasattr(value, "to_dict")
    if not hasattr(value, "__dict__") or isinstance(value, nn.Module | type) or is_configuration:
        return value
    copied = copy.copy(value)
    vars(copied).update({key: _mapped(x, change, skipped, depth) for key, x in vars(value).items()})
    return copied
