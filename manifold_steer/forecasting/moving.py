"""The work of `move` on series of one length: finding their steps, steering, and the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd
import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.forecasting.axes import Axes
from manifold_steer.forecasting.changes import Change
from manifold_steer.forecasting.durations import Duration, in_samples
from manifold_steer.forecasting.lengths import Patched
from manifold_steer.forecasting.moved import Move
from manifold_steer.forecasting.seasons import Season, rival_period
from manifold_steer.geometry.transport import Transport, starting_range
from manifold_steer.manifolds.binding import Binding
from manifold_steer.manifolds.manifold import Manifold, Place
from manifold_steer.manifolds.paths import Route, Trip
from manifold_steer.manifolds.paths.along import Along
from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.manifolds.writes import PINNING, Write
from manifold_steer.running.capturing import capture
from manifold_steer.running.edits import Add
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs
from manifold_steer.signals.series import next_dates

_PLACES_IN_A_TURN = 48


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `move` that every series shares."""

    to: Place | None
    by: Place | None
    later: Duration
    strength: float
    trend: float
    noise: float
    write: Write
    rescale: bool
    waypoints: int
    axis: int | None


@dataclass(frozen=True)
class _Plan:
    """How one series is moved."""

    step: Tensor  # [axis]
    change: Change | None  # what the step means, if that is known
    rescales: bool


def as_tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def move_together(binding: Binding, windows: Sequence[pd.Series], request: Request) -> list[Move]:
    """Move series of one length, on a manifold of that length."""
    manifold = binding.manifold
    axes = Axes.of(manifold, request.axis)
    values = [window.to_numpy() for window in windows]
    runner = binding.runner([as_tensor(x) for x in values])
    by_site, natural = capture(runner.adapter, runner.items, runner.sites, runner.readout)
    activations = torch.cat(by_site, dim=1)
    own = manifold.coordinates_of(activations)
    plans = [_plan(axes, x, place, request) for x, place in zip(windows, own, strict=True)]

    steps = torch.stack([plan.step for plan in plans])
    start = _start(manifold, own, steps)
    trip = Trip(
        manifold=manifold,
        parts=binding.parts,
        runner=runner,
        start=start,
        end=start + steps,
        waypoints=request.waypoints,
        write=request.write,
        own=start,
        is_per_input=True,
    )
    route = Along().route(trip)
    progress = np.linspace(0, 1, request.waypoints)
    if request.strength != 1:
        gains = [_season_gains(x, axes, request, progress) for x in values]
        scaling = _scaling_the_season(trip, route, by_site[0], torch.tensor(np.stack(gains)), axes)
        route = replace(route, intervention=trip.intervention(route) + scaling)
    (steered,) = trip.follow([route])
    baselines = _edited_forecasts(binding, values, plans, axes)
    distances = manifold.distance(activations)
    levels = [round(level, 6) for level in cast(Patched, binding.adapter).levels.tolist()]

    moves = []
    for row, (window, plan) in enumerate(zip(windows, plans, strict=True)):
        outputs = {name: x[[row], 0] for name, x in steered.items()}
        if plan.rescales and plan.change is not None and axes.period is not None:
            edited = replace(plan.change, later=0.0).applied_to(values[row], axes.period)
            outputs = _rescaled(outputs, values[row], edited, progress)
        own_route = Route(route.points[[row]], route.coordinates[[row]])
        run = Trajectory.of(trip, Along(), own_route, outputs)
        moved = Move(
            series=window,
            dates=next_dates(window, run.outputs.shape[-1]),
            levels=levels,
            change=plan.change,
            period=axes.period,
            located=own[row].squeeze(-1),
            distance=float(distances[row]),
            needs_place=request.to is not None or request.write in PINNING,
            run=replace(run, inputs=[run.inputs[row]]),
            natural={name: x[[row]] for name, x in natural.items()},
            baseline=baselines.get(row),
        )
        moves.append(moved)
    return moves


def _plan(axes: Axes, window: pd.Series, own: Tensor, request: Request) -> _Plan:
    """The step that one series takes from its own place `[axis]`."""
    values = window.to_numpy()
    change: Change | None
    try:
        if request.to is None and request.by is None:
            later = in_samples(request.later, window.index)
            change = Change(later, request.strength, request.trend, request.noise)
            step = axes.step_for(change, values)
        else:
            step = _step_in_coordinates(axes.manifold, own, request)
            change = axes.change_for(step, values)
        if change and axes.period and (change.later != 0 or change.strength != 1):
            _check_period(values, axes.period)
    except ValueError as error:
        if window.name is None:
            raise
        raise ValueError(f"Series {window.name!r}: {error}") from None

    # A sweep's slope is relative to its sine, and says nothing of the series' size.
    knows_size = bool(axes.manifold.task.about.get("own_windows")) or request.strength != 1
    changes_size = change is not None and replace(change, later=0.0) != Change()
    return _Plan(step, change, rescales=request.rescale and knows_size and changes_size)


def _step_in_coordinates(manifold: Manifold, own: Tensor, request: Request) -> Tensor:
    place = request.by if request.to is None else request.to
    assert place is not None
    given = manifold.targets(place, request.axis)
    if len(given) > 1:
        raise ValueError(f"Every series takes the same move, so give one, and not {len(given)}.")
    is_moved = torch.tensor([request.axis in (None, axis) for axis in range(len(own))])
    if request.to is None:
        return torch.where(is_moved, given[0], 0)
    end = torch.where(is_moved, given[0], own)
    manifold.spline.check_range(end)
    return manifold.space.domain.difference(own, end)


def _check_period(values: np.ndarray, period: float) -> None:
    """Refuse a series whose season is not the manifold's, since the write would not move it."""
    if np.isfinite(values).sum() < period + 2:
        raise ValueError(f"The series is too short to show a season of {period:.4g} samples.")
    if (own_period := rival_period(values, period)) is not None:
        raise ValueError(
            f"The series has a period of {own_period:.4g} samples, and the manifold one of "
            f"{period:.4g}. Fit a manifold of ms.Concept.from_series(series)."
        )


def _start(manifold: Manifold, own: Tensor, steps: Tensor) -> Tensor:
    """The nearest places `[series, axis]` to the series' own from which their steps stay in range.

    A series may lie at the end of a line, or past it, and still be asked to go further.
    """
    spline = manifold.spline
    low, high = starting_range(spline, steps)
    too_long = (low - high > 1e-6 * (spline.high - spline.low)).nonzero()
    if len(too_long):
        row, axis = too_long[0].tolist()
        raise ValueError(
            f"A step of {steps[row, axis]:g} is longer than the fitted range, "
            f"{spline.low[axis]:g} to {spline.high[axis]:g}."
        )
    return torch.where(spline.closed, own, own.clamp(low, high))


def _season_gains(
    values: np.ndarray, axes: Axes, request: Request, progress: np.ndarray
) -> np.ndarray:
    """The factor on the season's part of the activations, at each waypoint."""
    strengths = 1 + progress * (request.strength - 1)
    if not request.rescale or axes.period is None or not np.nanstd(values):
        return strengths
    # The model holds the season relative to the series' deviation, which grows along with it.
    season = Season.fit(values, axes.period).at(np.arange(len(values)))
    deviations = np.nanstd(values + np.outer(strengths - 1, season), axis=1)
    return strengths * np.nanstd(values) / deviations.clip(min=1e-6 * np.nanstd(values))


def _scaling_the_season(
    trip: Trip, route: Route, activations: Tensor, gains: Tensor, axes: Axes
) -> Intervention:
    """The edit that multiplies the season's part of each activation by `[series, waypoint]`.

    That part is what a whole turn of the season's circle averages away. It is scaled at the first
    site alone, since the model carries the change on to later ones.
    """
    part, axis = trip.parts[0], axes.turning_axis()
    turn = torch.zeros(_PLACES_IN_A_TURN, trip.start.shape[1], dtype=torch.float64)
    circle = part.spline.high[axis] - part.spline.low[axis]
    turn[:, axis] = torch.arange(_PLACES_IN_A_TURN) * circle / _PLACES_IN_A_TURN
    transport = Transport.along(part.spline)

    start, places = trip.start[:, None], route.coordinates
    offsets = part.subspace.project(activations)[:, None] - part.spline(start)
    offsets = offsets + transport.turn(offsets, places - start)  # as they are at each waypoint
    on_curve = part.spline(places) - part.spline(places[:, :, None] + turn).mean(dim=2)
    off_curve = -transport.turn(offsets[:, :, None], turn).mean(dim=2)
    extra = (gains[..., None] - 1) * (on_curve + off_curve)
    return Intervention([(part.site, Add(extra, part.subspace.basis))])


def _rescaled(
    outputs: Outputs, values: np.ndarray, edited: np.ndarray, progress: np.ndarray
) -> Outputs:
    """Forecasts `[1, waypoint, ...]` with the mean and deviation of the series as it is edited."""
    if not np.nanstd(values):
        return outputs
    partly_edited = values + np.outer(progress, edited - values)
    means = torch.tensor(np.nanmean(partly_edited, axis=1))
    ratios = torch.tensor(np.nanstd(partly_edited, axis=1) / np.nanstd(values))
    rescaled = dict(outputs)
    for name in ("outputs", "quantiles"):
        centred = rearrange(outputs[name].double(), "1 waypoint ... -> ... waypoint")
        centred = centred - np.nanmean(values)
        forecasts = rearrange(means + ratios * centred, "... waypoint -> 1 waypoint ...")
        rescaled[name] = forecasts.float()
    return rescaled


def _edited_forecasts(
    binding: Binding, values: Sequence[np.ndarray], plans: Sequence[_Plan], axes: Axes
) -> dict[int, Outputs]:
    """By row, the unsteered outputs for each series with its change made to it."""
    edited = {
        row: as_tensor(plan.change.applied_to(values[row], axes.period))
        for row, plan in enumerate(plans)
        if plan.change is not None and axes.period is not None
    }
    if not edited:
        return {}
    runner = binding.runner(list(edited.values()))
    _, outputs = capture(runner.adapter, runner.items, runner.sites, runner.readout)
    return {row: {name: x[[i]] for name, x in outputs.items()} for i, row in enumerate(edited)}
