"""Modules that are called with keyword tensors, such as `input_ids` and `attention_mask`.

Padding is cut off each input, and inputs of one length share a batch. So no answer depends on what
else was in the batch, even in a model that lets padding leak.
"""

import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from manifold_steer.running.adapter import Inputs, Item
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs, Readout
from manifold_steer.running.site import Positions, Selection, Site
from manifold_steer_adapters import hooks
from manifold_steer_adapters.blocks import named_arguments
from manifold_steer_adapters.module import Context, Module, by_index, written
from manifold_steer_adapters.stacking import by_shape

Keywords = dict[str, Tensor]
"""The arguments of one forward call, each `[row, ...]`. A single input has one row."""

_MASK = "attention_mask"
_DECODER = "decoder_"  # Arguments that begin with this have a length and a mask of their own.


class KeywordModule(Module):
    """A `Module` that also takes a dict of tensors, as a tokenizer or a processor gives."""

    def split(self, inputs: Inputs) -> list[Any]:
        return list(rows_of(inputs)) if isinstance(inputs, Mapping) else super().split(inputs)

    def item_of(self, given: Any, index: int) -> Item:
        if not isinstance(given, Mapping):
            return super().item_of(given, index)
        keywords = one_row(given, index)
        return Item(keywords, max(x.numel() for x in keywords.values()))

    def arguments(self, item: Item) -> Keywords | Tensor:
        """What the model is called with, for this item alone."""
        return item.data if isinstance(item.data, dict) else item.data[None]

    def groups(self, items: Sequence[Item]) -> list[list[int]]:
        return by_shape([self.arguments(item) for item in items])

    def batch_of(self, items: Sequence[Item]) -> Any:
        return tree_map(lambda *rows: torch.cat(rows), *(self.arguments(item) for item in items))

    def call(self, batch: Any, readout: Readout) -> Outputs:
        if isinstance(batch, Tensor):
            return super().call(batch, readout)
        rows = len(next(iter(batch.values())))
        return readout.outputs(self.model(**self.all_placed(batch)), rows)

    def all_placed(self, batch: Keywords) -> Keywords:
        return {name: self.placed(x) for name, x in batch.items()}

    def intervene(self, intervention: Intervention) -> Context:
        """A position counts a row's real tokens, so each call's mask is noted on the way in."""
        by_thread = threading.local()

        def note(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            by_thread.arguments = named_arguments(module, args, kwargs)

        def choose(site: Site, length: int) -> Tensor:
            return self.chosen_in_call(getattr(by_thread, "arguments", {}), site, length)

        contexts = [hooks.uncompiled(), hooks.before(self.entry, partial(note, self.entry))]
        for site, edit in intervention:
            self.check_positions(site.positions)
            write = partial(written, site=site, edit=edit, choose=choose)
            contexts.append(self.at(site.layer, write))
        return hooks.together(contexts)

    @property
    def entry(self) -> nn.Module:
        """The module that each of the user's calls goes through with its inputs and their mask."""
        return self.model

    def chosen_in_call(self, arguments: Mapping[str, Any], site: Site, length: int) -> Tensor:
        """A site's tokens `[row or 1, token]`, in the user's call with these arguments."""
        mask = arguments.get(_MASK)
        if not site.positions or site.is_span or not _is_padding_mask(mask, arguments):
            return by_index(site, length)
        return among_real_tokens(site.positions, self.real_tokens(mask, length))

    def real_tokens(self, mask: Tensor, length: int) -> Tensor:
        """From the mask of the inputs to that of a layer's tokens, `[row, token]` on the CPU."""
        if mask.shape[1] == length:
            return mask.cpu().bool()
        if mask.all():
            return torch.ones(1, length, dtype=torch.bool, device="cpu")
        raise ValueError(
            f"This batch is padded, and its mask has {mask.shape[1]} places where the layer has "
            f"{length} tokens, so a position cannot be found. Pass inputs of one length."
        )


def among_real_tokens(
    positions: Positions, real: Tensor, words: Sequence[Mapping[str, int]] | None = None
) -> Tensor:
    """Which slots `[row, slot]` some positions mean, where `real` is False at padding."""
    places = torch.where(real, real.cumsum(dim=1) - 1, -1)
    return Selection.of(positions, real.sum(dim=1).tolist(), words).mask(places)


def one_row(given: Mapping[str, Any], index: int) -> Keywords:
    """An entry of a list of inputs, which must hold a single one."""
    first, *others = rows_of(given)
    if others:
        raise ValueError(
            f"Input {index} has {1 + len(others)} rows. In a list, each dict of tensors is a batch "
            "of one. Pass a larger batch as it is, and not in a list."
        )
    return first


def rows_of(batch: Mapping[str, Any]) -> list[Keywords]:
    """Each row of a batch as a batch of one, without its padding."""
    columns = {name: x for name, x in sorted(batch.items()) if x is not None}
    for name, values in columns.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise ValueError(f"A dict of inputs holds tensors, but {name!r} is {values!r:.60}.")
    tokens = columns.get("input_ids", columns.get(_MASK))
    if tokens is not None and np.ndim(tokens[0]) == 0:  # A single text was tokenised.
        columns = {name: [values] for name, values in columns.items()}
    counts = {name: len(values) for name, values in columns.items()}
    if len(set(counts.values())) != 1:
        raise ValueError(f"Each tensor needs a row for each input, but their rows are {counts}.")
    return [
        _unpadded({name: _as_tensor(name, x)[None] for name, x in zip(columns, row, strict=True)})
        for row in zip(*columns.values(), strict=True)
    ]


def _as_tensor(name: str, values: Any) -> Tensor:
    try:
        return values.detach() if isinstance(values, Tensor) else torch.tensor(np.asarray(values))
    except (TypeError, ValueError):
        raise ValueError(
            f"A dict of inputs holds tensors, but {name!r} has {values!r:.60}."
        ) from None


def _unpadded(row: Keywords) -> Keywords:
    """Without the places that a mask leaves out, in every tensor that runs along that mask."""
    unpadded = dict(row)
    for prefix in ("", _DECODER):
        own = {name: x for name, x in row.items() if name.startswith(_DECODER) == bool(prefix)}
        mask = own.get(prefix + _MASK)
        if not _is_padding_mask(mask, own):
            continue
        real = mask[0].bool()
        if not real.any():
            raise ValueError(f"An input is empty: its {prefix}{_MASK} leaves out everything.")
        for name, x in own.items():
            if x.shape[:2] == mask.shape:
                unpadded[name] = x[:, real.to(x.device)]
    return unpadded


def _is_padding_mask(mask: Any, arguments: Mapping[str, Any]) -> TypeGuard[Tensor]:
    """Whether it runs along the second axis of some input. Whisper's runs along the last."""
    if not isinstance(mask, Tensor) or mask.ndim != 2:
        return False
    others = [x for x in arguments.values() if isinstance(x, Tensor) and x is not mask]
    return any(x.shape[:2] == mask.shape for x in others)
