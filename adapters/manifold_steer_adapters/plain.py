"""The entry point for a torch module that no backend has claimed."""

from typing import Any

from torch import nn

from manifold_steer.running.adapter import Adapter
from manifold_steer.running.readout import Readout
from manifold_steer_adapters.blocks import find_blocks
from manifold_steer_adapters.keywords import KeywordModule
from manifold_steer_adapters.recurrent import Recurrent


def adapt(
    model: Any, layers: str | None = None, readout: Readout | None = None, **options: Any
) -> Adapter | None:
    if not isinstance(model, nn.Module):
        return None
    if "_orig_mod" in model._modules:
        raise ValueError("A compiled model cannot be steered. Pass the original: model._orig_mod.")
    if options.keys() & {"encoder", "cell", "decoder"}:
        if layers is not None:
            raise ValueError("A recurrent model takes no layers: its sites are named.")
        return Recurrent(model, readout=readout, **options)
    tokenizer = options.pop("tokenizer", None)
    if options:
        raise ValueError(f"A plain module takes no {', '.join(options)}.")
    return KeywordModule(model, find_blocks(model, layers), readout, tokenizer)
