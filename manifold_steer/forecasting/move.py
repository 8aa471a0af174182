"""Moving the forecasts of the user's own series."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import cast

import pandas as pd

from manifold_steer.devices import cpu_by_default
from manifold_steer.forecasting.durations import Duration
from manifold_steer.forecasting.lengths import Patched, shortened
from manifold_steer.forecasting.moved import Move, Moves
from manifold_steer.forecasting.moving import Request, as_tensor, move_together
from manifold_steer.forecasting.readout import ForecastReadout
from manifold_steer.manifolds.binding import bind
from manifold_steer.manifolds.manifold import Manifold, Place
from manifold_steer.manifolds.writes import Write, chosen_write
from manifold_steer.running.adapter import Model
from manifold_steer.signals.dates import is_time_name
from manifold_steer.signals.series import SeriesSource, as_series

ManySeries = Sequence[SeriesSource] | Mapping[Hashable, SeriesSource]

_SLIDER_WAYPOINTS = 13
_SERIES_AT_ONCE = 256  # their activations are held together, so this bounds the memory


@cpu_by_default
def move(
    model: Model,
    manifold: Manifold,
    series: SeriesSource | ManySeries,
    to: Place | None = None,
    *,
    by: Place | None = None,
    later: Duration | None = None,
    strength: float | None = None,
    trend: float | None = None,
    noise: float | None = None,
    write: Write | None = None,
    rescale: bool = True,
    waypoints: int | None = None,
    axis: int | str | None = None,
) -> Move | Moves:
    """Steer the forecast of a real series, and set it beside the forecast of an edited one.

    Say what to change in the series' own units, with any of `later`, `strength`, `trend` and
    `noise`. Or give `to` or `by`, in the manifold's coordinates.

    Args:
        model: the forecaster that the manifold was fitted on.
        manifold: from `fit` or `load`, usually of `Concept.from_series`.
        series: a pandas Series, an array or a CSV file's path, with NaN for gaps. For several, a
            list, a dict, or a DataFrame with a column for each. The model sees a series' last
            samples, at most as many as the manifold was fitted on.
        to: the coordinate to move to.
        by: the step to take from the series' own place.
        later: how much later the season comes: a number of samples, or a time such as "2 months".
            A negative one makes it earlier.
        strength: the factor on the season's amplitude.
        trend: the rise to add over each period. It needs `from_series(..., vary="trend")`.
        noise: the standard deviation of the noise to add. It needs `vary="noise"`.
        write: as in `steer`. By default "transport", which alone keeps the size and shape of the
            series' own season. On a manifold with no circle, such as a slope's, it is "shift".
        rescale: a forecaster standardises a series before its first layer, so no write can change
            the series' size. So for `strength`, `trend` and `noise`, the steered forecast is scaled
            back by the edited series' mean and deviation. False shows the write alone.
        waypoints: how many forecasts to keep along the way, both ends included. By default 13 for
            one series, and 2 for several.
        axis: on a surface, the one axis that `to`, `by` or `later` moves.

    Returns:
        A `Move`, with dated forecasts and their quantiles. For several series, a mapping from each
        one's name or number to its `Move`.

    Example:
        >>> seasons = ms.fit("amazon/chronos-2", ms.Concept.from_series(sales), layer=8)
        >>> moved = ms.move("amazon/chronos-2", seasons, sales, later="2 months", strength=1.5)
        >>> moved.to_frame()
    """
    in_units = any(x is not None for x in (later, strength, trend, noise))
    if (to is not None) + (by is not None) + in_units != 1:
        raise ValueError(
            "Give either `to`, or `by`, or a change in the series' own units: `later`, `strength`, "
            "`trend` or `noise`."
        )
    if isinstance(by, str | timedelta):
        raise ValueError(f"`by` is in the manifold's coordinates. For a time, pass later={by!r}.")
    binding = bind(model, manifold)
    if not isinstance(binding.readout, ForecastReadout):
        raise ValueError("move takes a forecaster. For other models there is ms.steer.")

    if write is None:
        # Along a sweep's slope, transport would trade the fitted sine for trend. A real series
        # does not hold that sine, and its trend could even flatten.
        write = "transport" if manifold.spline.closed.any() else "shift"
    several = _several(series)
    if waypoints is None:
        waypoints = _SLIDER_WAYPOINTS if several is None else 2
    request = Request(
        to=to,
        by=by,
        later=later or 0.0,
        strength=1.0 if strength is None else strength,
        trend=trend or 0.0,
        noise=noise or 0.0,
        write=chosen_write(write, binding.parts),
        rescale=rescale,
        waypoints=waypoints,
        axis=manifold.space.axis(axis),
    )

    forecaster = cast(Patched, binding.adapter)
    sources = {None: cast(SeriesSource, series)} if several is None else several
    by_length: dict[int, dict[Hashable, pd.Series]] = defaultdict(dict)
    for name, source in sources.items():
        window = _window(source, name, forecaster.length or forecaster.context)
        by_length[len(window)][name] = window

    moves: dict[Hashable, Move] = {}
    for windows in by_length.values():
        names = list(windows)
        at_length = shortened(binding, as_tensor(windows[names[0]].to_numpy()))
        for first in range(0, len(names), _SERIES_AT_ONCE):
            batch = names[first : first + _SERIES_AT_ONCE]
            found = move_together(at_length, [windows[name] for name in batch], request)
            moves.update(zip(batch, found, strict=True))
    return moves[None] if several is None else Moves({name: moves[name] for name in sources})


def _several(given: SeriesSource | ManySeries) -> dict[Hashable, SeriesSource] | None:
    """Several series by name or number; None if this is one series."""
    if isinstance(given, pd.DataFrame):
        names = [name for name in given.select_dtypes("number") if not is_time_name(name)]
        labels = [name for name in given.columns if name not in names]
        if len(names) <= 1:
            return None
        return {name: given[[*labels, name]] for name in names}
    if isinstance(given, str | Path | pd.Series):
        return None
    if not hasattr(given, "__len__") or not len(given):
        raise ValueError("There is no series to move.")
    if isinstance(given, Mapping):
        return dict(given)
    first = given[0]
    if isinstance(first, str | Path | Sequence) or getattr(first, "ndim", 0) > 0:
        return dict(enumerate(given))
    return None


def _window(source: SeriesSource, name: Hashable, length: int) -> pd.Series:
    """The last samples of a series, from the first of them that is no gap."""
    try:
        series = as_series(source)
    except ValueError as error:
        if name is None:
            raise
        raise ValueError(f"Series {name!r}: {error}") from None
    if name is not None:
        series = series.rename(name)
    elif series.name == "value":  # what the reader calls a series that has no name
        series = series.rename(None)
    window = series.iloc[-length:]
    if window.count() < 2:
        label = "The series" if name is None else f"Series {name!r}"
        raise ValueError(f"{label} has fewer than 2 values in its last {len(window)} samples.")
    return window.loc[window.first_valid_index() :]
