"""A shortcut is checked against the plain hook before it is believed.

Half precision rounds so coarsely that a real fault could hide in its noise. So there, both the
shortcut and the hook are run again in float32 arithmetic, and held to float32's tolerance.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from manifold_steer.errors import first_line
from manifold_steer.running import widening
from manifold_steer.running.adapter import Adapter, Captured, Item, Prepare
from manifold_steer.running.batches import is_out_of_memory
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs, Readout
from manifold_steer.running.site import Site

TOLERANCE = 3e-4
"""A log-probability that is this far off moves a probability by under 1e-4."""

_GRADIENT_TOLERANCE = 1e-2  # as a share of the gradient's length
_ROUNDINGS = 3  # a noisy model may be off by this many times the effect of one more rounding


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
        raise ShortcutFailed(f"{type(error).__name__}: {first_line(error)}") from error


@dataclass(frozen=True)
class Trial:
    """A few inputs, from longest to shortest, on which a way to replay is tried."""

    adapter: Adapter
    prepare: Prepare
    sites: Sequence[Site]
    readout: Readout
    items: Sequence[Item]
    intervention: Intervention
    tries_first_waypoint: bool = True

    def replayed(self, intervention: Intervention) -> Outputs:
        with attempt():
            with torch.no_grad():
                replay = self.prepare(self.items, self.sites, self.readout)
            return replay.run(intervention)


def hardest_rows(items: Sequence[Item]) -> list[int]:
    """The rows of a batch, from longest to shortest, that a shortcut is likeliest to get wrong.

    Those are the longest and the most padded. A model that pools its tokens in fours is right
    whenever the padding is a multiple of four, so rows are added until the paddings share no
    factor that the whole batch's do not.
    """
    paddings = [items[0].size - item.size for item in items]
    rows, factor = {0, len(items) - 1}, paddings[-1]
    for row, padding in enumerate(paddings):
        if math.gcd(factor, padding) != factor:
            factor = math.gcd(factor, padding)
            rows.add(row)
    return sorted(rows)


@torch.no_grad()
def verify_replay(trial: Trial, outputs: Outputs | None = None) -> None:
    """Raise `ShortcutFailed` unless a replay gives what the plain hook does.

    `outputs` are the replay's `[input, waypoint, ...]`, if it has given them already.
    """
    adapter, readout, intervention = trial.adapter, trial.readout, trial.intervention
    # A model that counts slots where it should count positions errs most at the last waypoint.
    cases = {(row, intervention.waypoints - 1) for row in range(len(trial.items))}
    if trial.tries_first_waypoint:  # A user's hook on the last slot spoils all but the last.
        cases.add((0, 0))
    rows = [row for row, _ in sorted(cases)]
    waypoints = [waypoint for _, waypoint in sorted(cases)]

    def picked(outputs: Outputs) -> Tensor:
        return readout.comparable(
            {name: x[rows, waypoints][:, None] for name, x in outputs.items()}
        )

    def hooked() -> Tensor:
        chosen = [trial.items[row] for row in rows]
        return readout.comparable(adapter.run(chosen, intervention.pick(rows, waypoints), readout))

    if _agree_in_float32(adapter, lambda: picked(trial.replayed(intervention)), hooked):
        return
    fast = picked(outputs or trial.replayed(intervention))
    _require_close(adapter, fast, hooked(), hooked)


@torch.enable_grad()
def verify_gradients(trial: Trial) -> None:
    """Raise unless the hook's gradient flows through a replay. Kernels that decode may drop it."""
    intervention = trial.intervention.part(waypoints=slice(0, 1))

    def gradient(run: Callable[[Intervention], Outputs]) -> Tensor:
        leaves = [edit.points.detach().requires_grad_() for edit in intervention.edits]
        writes = zip(intervention, leaves, strict=True)
        outputs = run(Intervention([(site, replace(edit, points=x)) for (site, edit), x in writes]))
        loss = trial.readout.comparable(outputs)[..., 0].sum()
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
        return torch.cat([x.flatten().cpu() for x in gradients])

    @torch.enable_grad()
    def hooked() -> Tensor:
        return gradient(lambda x: trial.adapter.run(trial.items, x, trial.readout))

    with attempt():
        fast, truth = gradient(trial.replayed), hooked()
    length = truth.norm().clamp_min(1e-30)
    _require_close(
        trial.adapter,
        fast / length,
        truth / length,
        lambda: hooked() / length,
        tolerance=_GRADIENT_TOLERANCE,
        subject="its gradient",
    )


@torch.no_grad()
def verify_capture(
    adapter: Adapter,
    items: Sequence[Item],
    sites: Sequence[Site],
    readout: Readout,
    intervention: Intervention,
    batch: Captured,
) -> None:
    """Raise `ShortcutFailed` unless a batch's activations and outputs are the plain pass's."""
    by_length = sorted(batch.rows, key=lambda row: -items[row].size)
    rows = [by_length[index] for index in hardest_rows([items[row] for row in by_length])]
    if batch.rows[-1] not in rows:  # Where prompts share a row, this one lies furthest along it.
        rows.append(batch.rows[-1])
    chosen, intervention = [items[row] for row in rows], intervention.part(rows)
    readout = readout.with_costly_measures(False)

    def figures(outputs: Outputs, activations: Sequence[Tensor]) -> Tensor:
        scaled = [torch.nn.functional.normalize(x.cpu().double(), dim=1) for x in activations]
        return torch.cat([readout.comparable(outputs).flatten(start_dim=1), *scaled], dim=1)

    def fast(batches: Sequence[Captured], wanted: Sequence[int]) -> Tensor:
        table = torch.cat([figures(x.outputs, x.activations) for x in batches])
        held = [row for x in batches for row in x.rows]
        return table[[held.index(row) for row in wanted]]

    def captured_again() -> Tensor:
        return fast(list(adapter.capture(chosen, sites, readout, intervention)), range(len(rows)))

    def plain() -> Tensor:
        batches = list(adapter.capture(chosen, sites, None, intervention))
        in_order = torch.tensor([row for x in batches for row in x.rows], device="cpu").argsort()
        by_site = zip(*(x.activations for x in batches), strict=True)
        activations = [torch.cat(parts).cpu()[in_order] for parts in by_site]
        return figures(adapter.run(chosen, intervention, readout), activations)

    if not _agree_in_float32(adapter, captured_again, plain):
        _require_close(adapter, fast([batch], rows), plain(), plain)


def _agree_in_float32(
    adapter: Adapter, fast: Callable[[], Tensor], plain: Callable[[], Tensor]
) -> bool:
    """Compare a half-precision model in float32 arithmetic. False if it cannot run in that."""
    if not widening.can_widen(adapter.module):
        return False
    with widening.in_float32(), adapter.float32_kernels():
        figures = None
        # Some kernels take only half precision, and a weight's wider copy may not fit in memory.
        with suppress(Exception):
            figures = plain(), fast()
        if figures is None:
            return False
        _require_close(adapter, figures[1], figures[0], plain)
    return True


def _require_close(
    adapter: Adapter,
    fast: Tensor,
    truth: Tensor,
    plain: Callable[[], Tensor],
    *,
    tolerance: float = TOLERANCE,
    subject: str = "it",
) -> None:
    """Raise unless they differ by rounding alone."""
    error = float((fast - truth).abs().max())
    if error <= tolerance:
        return
    # Some models are noisier than that in any dtype. Measure by how much.
    if (rounding := adapter.extra_rounding()) is not None:
        with rounding:
            if error <= _ROUNDINGS * (plain() - truth).abs().max():
                return
    raise ShortcutFailed(f"{subject} differs from the plain hook by {error:.2g}")
