"""Replay is only a shortcut, so it is checked against the plain hook before it is believed."""

import logging
from collections.abc import Callable, Hashable, Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from manifold_steer.running.adapter import Adapter, Item, Layer, Outputs, Readout, T

_passed: WeakKeyDictionary[nn.Module, dict[Hashable, int]] = WeakKeyDictionary()

TOLERANCE = 3e-4  # a log-probability this far off moves a probability by under 1e-4


def remembered(adapter: Adapter) -> dict[Hashable, int]:
    """The checks that this model has passed, each with the largest size that it passed at."""
    return {} if adapter.module is None else _passed.setdefault(adapter.module, {})


def state(adapter: Adapter) -> Hashable:
    """What a user may change between calls that would void a pass: hooks, dtype, settings."""
    if adapter.module is None:
        return None
    modules = list(adapter.module.modules())
    return (
        type(adapter),
        tuple(key for m in modules for key in (*m._forward_hooks, *m._forward_pre_hooks)),
        frozenset(
            (p.dtype, p.device) for m in modules for p in m._parameters.values() if p is not None
        ),
        tuple(adapter.describe().items()),
    )


def attempt(shortcut: Callable[[], T]) -> T | None:
    """None if a model rejects a shortcut, in whatever way. A real fault recurs on the hook."""
    try:
        return shortcut()
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except Exception:
        logging.getLogger("manifold_steer").debug("Replay failed; using the hook.", exc_info=True)
        return None


def agrees(
    adapter: Adapter,
    items: Sequence[Item],
    layer: Layer,
    readout: Readout,
    replacements: Tensor,
    outputs: Outputs,
) -> bool:
    """Whether replayed outputs `[input, k, ...]` are the hook's, up to the dtype's rounding.

    It tries the real batch, whose items go from longest to shortest: the longest at its first and
    last waypoints, and the most padded at its last. A model that counts slots where it should
    count positions errs most at those.
    """
    last = replacements.shape[1] - 1
    padded = len(items) - 1 if items[-1][1:] != items[0][1:] else 0
    rows, columns = zip(*sorted({(0, 0), (0, last), (padded, last)}), strict=True)
    chosen = [items[row] for row in rows]
    plain = Readout(readout.answers, readout.about)

    def hooked() -> Tensor:
        result = adapter.hook(chosen, layer, plain, replacements[rows, columns][:, None])
        return adapter.comparable(result).cpu()

    with torch.no_grad():
        fast = adapter.comparable({key: x[rows, columns][:, None] for key, x in outputs.items()})
        truth = hooked()
        error = (fast.cpu() - truth).abs().max()
        if error <= TOLERANCE:
            return True
        # Half precision, and some models in any, are noisier than that. Measure by how much.
        if (rounding := adapter.rounding()) is None:
            return False
        with rounding:
            return bool(error <= 4 * (hooked() - truth).abs().max())
