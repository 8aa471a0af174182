"""Any `nn.Module` with a list of blocks and a readout function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from copy import copy
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from manifold_steer.concepts.concept import Position
from manifold_steer.running.adapter import Adapter, Change, Item, Layer, Outputs, Readout, Replay
from manifold_steer.running.runner import capture
from manifold_steer_adapters import hooks


def adapt(
    model: Any, layers: str | None = None, readout: Any = None, **options: Any
) -> Adapter | None:
    if not isinstance(model, nn.Module):
        return None
    if "_orig_mod" in model._modules:  # its graph would miss our hooks, or keep them afterwards
        raise ValueError("A compiled model cannot be steered. Pass the original: model._orig_mod.")
    if options.keys() & {"encoder", "cell", "decoder"}:
        from manifold_steer_adapters.recurrent import Recurrent

        if layers is not None:
            raise ValueError("A recurrent model takes no layers: its sites are named.")
        return Recurrent(model, readout=readout, **options)
    if options.keys() - {"tokenizer"}:
        raise ValueError(f"A plain module takes no {', '.join(options.keys() - {'tokenizer'})}.")
    return Module(model, hooks.find_blocks(model, layers), readout, options.get("tokenizer"))


class Module(Adapter):
    """Inputs are tensors, and those of one shape are stacked into a batch.

    The site is a block's whole output, flattened, or with a position that token's. A subclass
    overrides `call` to run a model that is not simply called on its batch.
    """

    def __init__(
        self,
        module: nn.Module,
        blocks: Sequence[nn.Module],
        readout: Callable[[Any], Tensor | Outputs] | None = None,
        tokenizer: Any = None,
    ) -> None:
        super().__init__(module, type(module).__name__, len(blocks))
        self.model, self.blocks, self.tokenizer = module, blocks, tokenizer
        self.function = readout or hooks.hidden
        self._pooled = False

    @property
    def named_sites(self) -> tuple[str, ...]:
        return ("embed",)

    def call(self, batch: Tensor, readout: Readout | None) -> Outputs:
        """Run the model on `[row, ...]` and read it out."""
        return self.read(self.model(self.placed(batch)), len(batch), readout)

    def placed(self, x: Tensor) -> Tensor:
        """On the model's device, and in its dtype unless these are whole numbers."""
        floats = (p for p in self.model.parameters() if p.is_floating_point() and not p.is_meta)
        like = next(floats, x)
        return x.to(like) if x.is_floating_point() else x.to(like.device)

    def read(self, output: Any, rows: int, readout: Readout | None) -> Outputs:
        """What the user's readout makes of the model's output."""
        result = self.function(output)
        if isinstance(result, dict):
            return result
        if not isinstance(result, Tensor) or result.shape[:1] != (rows,):
            raise ValueError(f"The readout must return a tensor with the batch's {rows} rows.")
        result = result.to(torch.promote_types(result.dtype, torch.float32))
        return {"behavior": result.reshape(rows, -1)} | (
            {"outputs": result} if result.ndim != 2 else {}
        )

    def pooling(self) -> Self:
        other = copy(self)
        other._pooled = True
        return other

    def pool(self, h: Tensor, batch: Tensor) -> Tensor:
        """The mean `[row, width]` over the tokens of an activation `[row, ..., width]`."""
        return h.reshape(len(batch), -1, h.shape[-1]).float().mean(1)

    def encode(self, inputs: Sequence[Any], position: Position) -> list[Item]:
        if isinstance(position, str):
            raise ValueError(f"A position in this model is a token's index, not {position!r}.")
        items: list[Item] = []
        for x in inputs:
            if isinstance(x, str) and self.tokenizer is None:
                raise ValueError(f"{self.name} takes tensors. For text, pass ms.wrap a tokenizer.")
            x = self.tokenizer.encode(x) if isinstance(x, str) else x
            data = x if isinstance(x, Tensor) else torch.tensor(np.asarray(x))
            if not data.numel():
                raise ValueError(f"Input {len(items)} is empty.")
            items.append(Item(data.detach(), position, data.numel()))
        return items

    def at(
        self, layer: Layer, function: Callable[[Tensor], Tensor | None]
    ) -> AbstractContextManager[None]:
        """Show a site's activation to a function, which may return another."""
        if layer != "embed":
            return hooks.rewriting(self.blocks[int(layer)], function)

        def entering(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
            name = next((key for key, x in kwargs.items() if isinstance(x, Tensor)), "")
            if (new := function(args[0] if args else kwargs[name])) is None:
                return None
            return ((new, *args[1:]), kwargs) if args else (args, kwargs | {name: new})

        return hooks.before(self.blocks[0], entering)

    def _once(
        self, layer: Layer, function: Callable[[Tensor], Tensor | None]
    ) -> AbstractContextManager[None]:
        """As `at`, for the first time in a pass that the site is reached."""
        pending = [function]
        return self.at(layer, lambda h: pending.pop()(h) if pending else None)

    def visit(
        self, layer: Layer, position: int | None, function: Callable[[Tensor], Tensor | None]
    ) -> AbstractContextManager[None]:
        """As `_once`, for the part of the activation that is at a position."""

        def part(h: Tensor) -> Tensor | None:
            new = function(_site(h, position))
            return None if new is None else _put(h, position, new)

        return self._once(layer, part)

    def _run(self, batch: Tensor, readout: Readout | None, *contexts: Any) -> Outputs:
        with hooks.evaluating(self.model), hooks.together(contexts), suppress(hooks.Stop):
            return self.call(batch, readout)
        return {}

    def capture(
        self, items: Sequence[Item], layers: Sequence[Layer], readout: Readout | None
    ) -> Iterator[tuple[list[int], list[Tensor], Outputs]]:
        @torch.no_grad()
        def work(rows: list[int]) -> tuple[list[int], list[Tensor], Outputs]:
            seen: dict[Layer, Tensor] = {}
            batch = stacked([items[i] for i in rows])

            def keep(layer: Layer) -> AbstractContextManager[None]:
                def record(h: Tensor) -> None:
                    seen[layer] = (self.pool(h, batch) if self._pooled else h).flatten(1).clone()
                    if readout is None and len(seen) == len(set(layers)):
                        raise hooks.Stop

                return self.visit(layer, None if self._pooled else items[rows[0]].position, record)

            outputs = self._run(batch, readout, *map(keep, layers))
            if missed := [layer for layer in layers if layer not in seen]:
                raise ValueError(f"Layer {missed[0]} of {self.name} never ran.")
            return rows, [seen[layer] for layer in layers], outputs

        for rows in by_shape(items):
            each = self.cost(items[rows[0]], readout)
            for _, batch in self.batches(len(rows), lambda _: each, lambda run: work(rows[run])):  # noqa: B023
                yield batch

    def hook(
        self, items: Sequence[Item], layer: Layer, readout: Readout, replacements: Tensor
    ) -> Outputs:
        groups = by_shape(items)
        parts = [
            self._written([items[i] for i in rows], layer, readout, replacements[rows])
            for rows in groups
        ]
        order = torch.tensor([i for rows in groups for i in rows]).argsort()
        return {key: torch.cat([part[key] for part in parts])[order] for key in parts[0]}

    def _written(
        self, items: Sequence[Item], layer: Layer, readout: Readout, new: Tensor, *contexts: Any
    ) -> Outputs:
        write = self.visit(layer, items[0].position, lambda _: new.flatten(0, 1))
        outputs = self._run(repeated(stacked(items), new.shape[1]), readout, write, *contexts)
        return {key: x.unflatten(0, new.shape[:2]) for key, x in outputs.items()}

    def replay(self, items: Sequence[Item], layer: Layer, readout: Readout) -> Replay | None:
        """The blocks up to the site run once. After that they only repeat what they returned."""
        if len(by_shape(items)) > 1:
            return None
        below = [] if layer == "embed" else self.blocks[: int(layer) + 1]
        returned: list[Any] = []

        def recording(block: nn.Module) -> AbstractContextManager[None]:
            def forward(*args: Any, inner: Any = block.forward, **kwargs: Any) -> Any:
                output = inner(*args, **kwargs)
                returned.append(tree_map_only(Tensor, torch.clone, output))
                return output

            return hooks.patched(block, "forward", forward)

        with hooks.together(map(recording, below)):
            (activations,), _ = capture(self, items, [layer])
        if len(returned) != len(below):
            return None

        def run(replacements: Tensor) -> Outputs:
            def repeat(x: Tensor) -> Tensor:
                by_row = x.shape[:1] == (len(items),)
                return x.repeat_interleave(replacements.shape[1], dim=0) if by_row else x

            def skipping(block: nn.Module, output: Any) -> AbstractContextManager[None]:
                pending = [lambda *_, **__: tree_map_only(Tensor, repeat, output)]
                inner = block.forward  # a later call in the same pass has new inputs, and runs
                return hooks.patched(
                    block,
                    "forward",
                    lambda *a, **kw: (pending.pop() if pending else inner)(*a, **kw),
                )

            return self._written(
                items, layer, readout, replacements, *map(skipping, below, returned)
            )

        return Replay(activations, run, self.cost(items[0], readout))

    def cost(self, item: Item, readout: Readout | None) -> int:
        return 2**18 + 2**11 * item.size

    def rounding(self) -> AbstractContextManager[None]:
        return hooks.jittered(self.blocks)

    def intervene(
        self, layer: Layer, positions: Any, change: Change
    ) -> AbstractContextManager[None]:
        if not isinstance(positions, int | None):
            raise ValueError(f"positions in this model is one token's index, not {positions!r}.")

        def write(h: Tensor) -> Tensor:
            return _put(
                h, positions, change(_site(h, positions).flatten(1), torch.arange(len(h)), len(h))
            )

        return self.at(layer, write)


def _site(h: Tensor, position: int | None) -> Tensor:
    if position is not None and (h.ndim < 3 or not -h.shape[1] <= position < h.shape[1]):
        raise ValueError(f"An activation of shape {list(h.shape)} has no position {position}.")
    return h if position is None else h[:, position]


def _put(h: Tensor, position: int | None, new: Tensor) -> Tensor:
    new = new.to(h).reshape(_site(h, position).shape)
    return new if position is None else h.select_scatter(new, 1, position)


def stacked(items: Sequence[Item]) -> Any:
    """The items' data as a batch. Each is a tensor, or a tuple of them."""
    return tree_map(lambda *parts: torch.stack(parts), *(item.data for item in items))


def repeated(batch: Any, times: int) -> Any:
    """Each row of each tensor in a batch, several times running."""
    return tree_map_only(Tensor, lambda x: x.repeat_interleave(times, dim=0), batch)


def by_shape(items: Sequence[Item]) -> list[list[int]]:
    def shape(i: int) -> list[torch.Size]:
        return [x.shape for x in tree_leaves(items[i].data)]

    return [list(rows) for _, rows in groupby(sorted(range(len(items)), key=shape), shape)]
