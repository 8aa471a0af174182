"""Skipping the blocks up to a site, whose results a write at that site cannot change."""

from collections.abc import Callable, MutableMapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from torch import Tensor

from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.backend import Backend
from manifold_steer_adapters.language.continuation import select_rows


class LowerBlocks:
    """All that the blocks up to a layer passed on in one pass, to be given again in their place.

    Besides the activation, a block may return things that later blocks use, such as the keys that
    its sparse attention chose. It may also leave them in a dict, as Gemma 4 does its shared keys.
    """

    def __init__(self, backend: Backend, layer: int) -> None:
        self._backend, self._layer = backend, layer
        self._blocks = backend.blocks[: layer + 1]
        self._site = hooks.module_of(backend.layers[layer])
        self._extras: dict[int, Any] = {}  # each block's output, without its activation
        self._shared: dict[str, dict[Any, Any]] = {}  # by the name of the argument

    def recording(self) -> AbstractContextManager[None]:
        def keep_activations(activations: Tensor) -> None:
            self._activations = activations.detach().clone()

        def record(index: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            output = forward(*args, **kwargs)
            self._extras[index] = hooks.with_hidden(output, None)
            if index == self._layer:
                shared = {name: x for name, x in kwargs.items() if isinstance(x, MutableMapping)}
                self._shared = {name: dict(x) for name, x in shared.items()}
            return output

        return hooks.together([hooks.rewriting(self._site, keep_activations), *self._each(record)])

    def repeating(self, rows: Tensor) -> AbstractContextManager[None]:
        """Skip the blocks in a pass whose rows are these of the recorded one."""
        axis = self._backend.row_axis
        count = self._activations.shape[axis]
        activations = self._activations.index_select(axis, rows.to(self._activations.device))

        def repeat(index: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            extras = select_rows(self._extras[index], rows, count)
            if index < self._layer:
                return hooks.with_hidden(extras, activations)
            for name, shared in self._shared.items():
                kwargs[name].update(select_rows(shared, rows, count))
            # A site inside the block must still see the activation, so that its hooks run.
            is_inside = self._site is not self._blocks[index]
            return hooks.with_hidden(extras, self._site(activations) if is_inside else activations)

        return hooks.together(self._each(repeat))

    def _each(self, wrapper: Callable[..., Any]) -> list[AbstractContextManager[None]]:
        return [
            hooks.wrapping(block, "forward", partial(wrapper, index))
            for index, block in enumerate(self._blocks)
        ]
