"""Outputs along a smooth stretch of a path, from a run of only some of its waypoints.

A polynomial through the waypoints that were run gives the others. ReLUs put kinks in the outputs,
and half precision puts noise there, so smoothness is never assumed: more waypoints are run than the
polynomial has terms, and its misses at those measure its error. Where that is too large, more are
run, and in the end all. So no waypoint is run twice, and none that was not asked for.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor

from manifold_steer import limits
from manifold_steer.running.adapter import Adapter
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Kind, Outputs, measures
from manifold_steer.running.runner import Runner

_NODES = (14, 17, 21, 27)  # how many of a stretch's waypoints have been run after each round
_LEAST_SAVING = 4  # waypoints; a round that could save fewer is not worth its check
_FITTED_SHARE = 0.8  # the polynomial has this many terms for each waypoint that was run

_PROBABILITY_ERROR = 4e-5
_RELATIVE_ERROR = 5e-3  # which keeps small probabilities right too
_OUTPUT_ERROR = 2e-5  # as a share of the output's largest value
_MEASURE_ERROR = 5e-3  # likewise. A measure is only averaged into a table.
_POINT_ERROR = 2e-5  # likewise, of the waypoints themselves, so that no kink in a path is missed


@dataclass(frozen=True)
class Stretch:
    """Some of an intervention's waypoints, which may lie on one smooth curve."""

    waypoints: Tensor  # [n], their indices
    times: Tensor  # [n], each one's place on that curve


def run_smoothly(
    runner: Runner,
    interventions: Sequence[Intervention],
    stretches: Sequence[Sequence[Stretch]],
    gives: Kind | None,
    drop: Sequence[str] = (),
) -> list[Outputs]:
    """As `runner.run`, given each intervention's stretches and the kind of the outputs."""
    jobs = [_Job(x, own, gives) for x, own in zip(interventions, stretches, strict=True)]
    if not any(job.stretches for job in jobs) or not _is_suited(runner.adapter):
        return runner.run(interventions, drop)
    for nodes in (*_NODES, math.inf):
        wanted = [(job, job.wanted(nodes)) for job in jobs]
        wanted = [(job, waypoints) for job, waypoints in wanted if len(waypoints)]
        if wanted:
            parts = [job.intervention.part(waypoints=waypoints) for job, waypoints in wanted]
            for (job, waypoints), outputs in zip(wanted, runner.run(parts, drop), strict=True):
                job.store(waypoints, outputs)
                job.interpolate()
    return [{name: x[:, job.new_indices] for name, x in job.outputs.items()} for job in jobs]


def is_cubic(intervention: Intervention, stretch: Stretch) -> bool:
    """Whether the waypoints are one cubic of their times, as on a piece of a spline."""
    points = _points(intervention, stretch.waypoints)
    terms = _chebyshev(stretch.times, 4)
    residuals = points - terms @ (torch.linalg.pinv(terms) @ points)
    return bool(residuals.abs().max() <= 1e-9 * points.abs().max())


def _is_suited(adapter: Adapter) -> bool:
    """Each round would wait in a server's queue again, so a remote model is not.

    Nor is one with routed experts. Its outputs jump where the choice of experts changes, and a
    small jump cannot be told from rounding.
    """
    if adapter.module is None:
        return False
    names = (name.lower() for name, _ in adapter.module.named_modules())
    return not any("expert" in name or "router" in name or "moe" in name for name in names)


class _Job:
    """One intervention's distinct waypoints, and the outputs that are known so far."""

    def __init__(
        self, intervention: Intervention, stretches: Sequence[Stretch], gives: Kind | None
    ) -> None:
        self.intervention, self.new_indices = intervention.without_repeats()
        distinct = [self._without_repeats(x) for x in stretches] if intervention else []
        self.stretches = [x for x in distinct if len(x.times) >= _NODES[0] + _LEAST_SAVING]
        self.outputs: Outputs = {}
        self._gives = gives
        self._was_run = torch.zeros(self.intervention.waypoints, dtype=torch.bool)
        self._is_known = self._was_run.clone()

    def _without_repeats(self, stretch: Stretch) -> Stretch:
        indices = self.new_indices[stretch.waypoints].tolist()
        time_of = dict(zip(indices, stretch.times.tolist(), strict=True))
        in_order = sorted(time_of, key=time_of.__getitem__)
        times = torch.tensor([time_of[index] for index in in_order], dtype=torch.float64)
        return Stretch(torch.tensor(in_order), times)

    def wanted(self, nodes: float) -> Tensor:
        """What to run next: up to so many on each open stretch, and any waypoint on none."""
        self.stretches = [x for x in self.stretches if len(x.times) >= nodes + _LEAST_SAVING]
        is_wanted = ~self._is_known
        for stretch in self.stretches:
            is_wanted[stretch.waypoints] = False
        for stretch in self.stretches:
            is_node = _spread_out(stretch.times, self._was_run[stretch.waypoints], int(nodes))
            is_wanted[stretch.waypoints[is_node]] = True
        return (is_wanted & ~self._was_run).nonzero()[:, 0]

    def store(self, waypoints: Tensor, outputs: Outputs) -> None:
        for name, x in outputs.items():
            if name not in self.outputs:
                size = len(self.new_indices) * x[:, 0].numel() * x.element_size()
                limits.result_size(size)
                self.outputs[name] = x.new_empty(len(x), len(self._was_run), *x.shape[2:])
            self.outputs[name][:, waypoints] = x
        self._was_run[waypoints] = self._is_known[waypoints] = True

    def interpolate(self) -> None:
        """Fill in each stretch on which that proves exact."""
        self.stretches = [stretch for stretch in self.stretches if not self._fill(stretch)]

    def _fill(self, stretch: Stretch) -> bool:
        was_run = self._was_run[stretch.waypoints]
        nodes, missing = stretch.waypoints[was_run], stretch.waypoints[~was_run]
        if not len(missing):
            return True
        polynomial = _Polynomial(stretch.times, was_run)
        points = _points(self.intervention, stretch.waypoints)
        point_errors = polynomial.to_missing @ points[was_run] - points[~was_run]
        if not point_errors.abs().max() <= _POINT_ERROR * points.abs().max():
            return False

        filled = {}
        for name, x in self.outputs.items():
            known = rearrange(x[:, nodes], "input node ... -> input node (...)").double()
            if name == "behavior" and self._gives in ("answers", "distribution"):
                values = polynomial.probabilities(known)
            else:
                share = _MEASURE_ERROR if name in measures(self.outputs) else _OUTPUT_ERROR
                values = polynomial.numbers(known, share)
            if values is None:
                return False
            filled[name] = values.reshape(len(x), len(missing), *x.shape[2:]).to(x.dtype)
        for name, values in filled.items():
            self.outputs[name][:, missing] = values
        self._is_known[missing] = True
        return True


class _Polynomial:
    """Least squares through the nodes of a stretch. Values are `[input, node, column]`."""

    def __init__(self, times: Tensor, is_node: Tensor) -> None:
        terms = _chebyshev(times, round(_FITTED_SHARE * int(is_node.sum())))
        solve = torch.linalg.pinv(terms[is_node])
        self.to_missing = terms[~is_node] @ solve
        to_residuals = torch.eye(solve.shape[1], dtype=torch.float64) - terms[is_node] @ solve
        # The fit is drawn towards each node. Undoing that makes a residual as large as the errors
        # between the nodes are.
        self._to_errors = to_residuals / to_residuals.diagonal().clamp_min(1e-12).sqrt()[:, None]

    def numbers(self, known: Tensor, share: float) -> Tensor | None:
        """The missing values, or None if they may be off by more than a share of the largest."""
        allowed = share * known.abs().amax(dim=(1, 2), keepdim=True)
        is_exact = ((self._to_errors @ known).abs() <= allowed).all()
        return self.to_missing @ known if is_exact else None

    def probabilities(self, known: Tensor) -> Tensor | None:
        """As `numbers`, for distributions.

        It fits the logarithms and normalises again. The normaliser is their least smooth part, and
        its error is common to all of them, so that cancels.
        """
        logs = known.clamp_min(1e-30).log()
        log_errors = self._to_errors @ logs
        log_errors = (log_errors - (known * log_errors).sum(dim=-1, keepdim=True)).abs()
        is_exact = (known * log_errors <= _PROBABILITY_ERROR) & (log_errors <= _RELATIVE_ERROR)
        return (self.to_missing @ logs).softmax(dim=-1) if is_exact.all() else None


def _spread_out(times: Tensor, is_chosen: Tensor, count: int) -> Tensor:
    """Choose further waypoints, up to `count` in all. A polynomial needs most near the ends."""
    angles, is_chosen = _angles(times), is_chosen.clone()
    is_first_round = int(is_chosen.sum()) <= 2
    if is_first_round:
        even = torch.linspace(0, math.pi, count, dtype=torch.float64)
        is_chosen[(angles - even[:, None]).abs().argmin(dim=1)] = True
    while is_chosen.sum() < count:
        gaps = (angles[:, None] - angles[is_chosen]).abs().amin(dim=1)
        is_chosen[gaps.masked_fill(is_chosen, -1).argmax()] = True
    return is_chosen


def _angles(times: Tensor) -> Tensor:
    """Times as angles from 0 to π, whose cosines are spaced as the times are."""
    span = (times.max() - times.min()).clamp_min(1e-300)
    return (1 - 2 * (times - times.min()) / span).clamp(-1, 1).acos()


def _chebyshev(times: Tensor, count: int) -> Tensor:
    """The first Chebyshev polynomials at these times, `[time, term]`."""
    return (_angles(times)[:, None] * torch.arange(count)).cos()


def _points(intervention: Intervention, waypoints: Tensor) -> Tensor:
    """All that the edits hold for each of these waypoints, `[waypoint, number]`."""
    by_edit = [edit.points[:, waypoints] for edit in intervention.edits if edit.waypoints > 1]
    pattern = "input waypoint rank -> waypoint (input rank)"
    return torch.cat([rearrange(points, pattern) for points in by_edit], dim=1).double()
