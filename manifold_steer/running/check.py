"""A shortcut is checked against the plain hook before it is believed."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from manifold_steer.running import scope
from manifold_steer.running.adapter import Adapter, Item
from manifold_steer.running.batches import is_out_of_memory
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs, Readout

TOLERANCE = 3e-4
"""A log-probability that is this far off moves a probability by under 1e-4."""

_ROUNDINGS = 4  # a noisy model may be off by this many times the effect of one more rounding

_passed: WeakKeyDictionary[nn.Module, dict[Hashable, int]] = WeakKeyDictionary()


class ShortcutFailed(Exception):
    """A shortcut does not work on this model or batch. The message says why."""


@contextmanager
def attempt() -> Iterator[None]:
    """Models reject a shortcut in many ways. A real fault will recur on the plain hook."""
    try:
        yield
    except ShortcutFailed:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        first_line = str(error).strip().partition("\n")[0]
        raise ShortcutFailed(f"{type(error).__name__}: {first_line}") from error


def passed_checks(adapter: Adapter) -> dict[Hashable, int]:
    """The checks that this model has passed, each with the most waypoints that it passed at."""
    return {} if adapter.module is None else _passed.setdefault(adapter.module, {})


def model_state(adapter: Adapter) -> Hashable:
    """What a user may change between calls that would void a pass: hooks, dtypes, settings."""
    if adapter.module is None:
        return None
    users_hooks, placements = [], set()
    for module in adapter.module.modules():
        for key, hook in (*module._forward_hooks.items(), *module._forward_pre_hooks.items()):
            if not isinstance(hook, scope.Hook):
                users_hooks.append(key)
        for weight in module._parameters.values():
            if weight is not None:
                placements.add((weight.dtype, weight.device))
    facts = tuple(adapter.describe().items())
    return type(adapter), tuple(users_hooks), frozenset(placements), facts


@torch.no_grad()
def verify(
    adapter: Adapter,
    items: Sequence[Item],
    intervention: Intervention,
    readout: Readout,
    outputs: Outputs,
) -> None:
    """Raise `ShortcutFailed` unless outputs `[input, waypoint, ...]` are the plain hook's.

    It tries the real batch, whose items go from longest to shortest: the longest at its first and
    last waypoints, and the most padded at its last. A model that counts slots where it should
    count positions errs most at those.
    """
    last = intervention.waypoints - 1
    is_uniform = (items[-1].size, items[-1].words) == (items[0].size, items[0].words)
    most_padded = 0 if is_uniform else len(items) - 1
    cases = sorted({(0, 0), (0, last), (most_padded, last)})
    rows = [row for row, _ in cases]
    waypoints = [waypoint for _, waypoint in cases]
    readout = readout.with_costly_measures(False)

    def hooked() -> Tensor:
        chosen = [items[row] for row in rows]
        return readout.comparable(adapter.run(chosen, intervention.pick(rows, waypoints), readout))

    fast = readout.comparable({name: x[rows, waypoints][:, None] for name, x in outputs.items()})
    truth = hooked()
    error = (fast - truth).abs().max()
    if error <= TOLERANCE:
        return
    # Half precision, and some models in any, are noisier than that. Measure by how much.
    if (rounding := adapter.extra_rounding()) is not None:
        with rounding:
            if error <= _ROUNDINGS * (hooked() - truth).abs().max():
                return
    raise ShortcutFailed(f"it differs from the plain hook by {error:.2g}")
