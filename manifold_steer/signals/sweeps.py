"""Move one parameter, or two, while all else is pinned."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from manifold_steer.concepts import Concept
from manifold_steer.signals.components import COMPONENTS, Component, sine
from manifold_steer.signals.parameters import Parameter
from manifold_steer.signals.process import Process, State, View, child_seed

Coordinates = Tensor | Sequence[float] | Sequence[Sequence[float]] | float
Range = tuple[float, float] | Parameter

_GRID_POINTS = 1024
"""By default a grid has about this many points, however many axes it has."""

# The examples, the held-out ones and those that `at` makes each get nuisance of their own.
_EXAMPLE_STREAM, _HELD_OUT_STREAM, _FRESH_STREAM = 0, 1, 2


class Sweep(Concept):
    """A concept whose examples lie on a grid, and whose held-out examples lie half way between.

    An example's value is its coordinate: the parameter itself, or the logarithm of a frequency.

    Args:
        parameters: The name of the parameter to move, or several names for a grid.
        steps: The number of points along each axis. By default there are about 1,024 in all. An
            event's time gets fewer if the series is too short for them.
        length: The number of samples in each series.
        pinned: Values of other parameters. Naming one of another component adds that component.
        ranges: For a swept parameter, a new `(low, high)`, or a `Parameter` to take its place.
        repeats: How many series to make at each grid point, each with its own noise. The repeats
            are the concept's groups.
        view: The nuisance. By default there is none.
        components: Those that the names refer to.
        seed: Of all noise.
        device: Where the series are rendered.

    Attributes:
        series, coordinates: The examples, as `[row, time]` and `[row, axis]`.
        held_series, held_coordinates: The held-out examples.
        kinds, period: The domain, as `ms.score` takes it.
        swept: The swept parameters, by name.

    Example:
        >>> sweep = Sweep("sine_phase", steps=48, length=256)
        >>> sweep.series.shape, sweep.kinds
        (torch.Size([48, 256]), ('circle',))
    """

    def __init__(
        self,
        parameters: str | Sequence[str],
        steps: int | Sequence[int] | None = None,
        *,
        length: int = 5000,
        pinned: Mapping[str, float] | None = None,
        ranges: Mapping[str, Range] | None = None,
        repeats: int = 1,
        view: View | None = None,
        components: Sequence[Component] = COMPONENTS,
        seed: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        names = [parameters] if isinstance(parameters, str) else list(parameters)
        ranges = ranges or {}
        self.pinned = dict(pinned or {})
        _check_names(names, self.pinned, ranges)
        step_counts = _step_counts(names, steps)
        if repeats < 1:
            raise ValueError(f"repeats must be at least 1, not {repeats}.")

        self.view = view or View()
        self.seed = seed
        self.process = Process(length, components, device=device)
        self.swept = {name: self._swept_parameter(name, ranges.get(name)) for name in names}
        self.period = tuple(parameter.period for parameter in self.swept.values())
        self.kinds = tuple("circle" if period else "line" for period in self.period)

        ticks, midpoints = [], []
        for parameter, count in zip(self.swept.values(), step_counts, strict=True):
            axis_ticks, axis_midpoints = parameter.grid(count, length)
            ticks.append(axis_ticks)
            midpoints.append(axis_midpoints)
        self._check_signal_changes(ticks)

        grid = _product(ticks)
        self.coordinates = grid.repeat(repeats, 1)
        rendered = [self._render(grid, repeat, _EXAMPLE_STREAM) for repeat in range(repeats)]
        self.series = torch.cat(rendered)
        self.held_coordinates = _product(midpoints)
        self.held_series = self._render(self.held_coordinates, 0, _HELD_OUT_STREAM)
        repeat_of_row = [row // len(grid) for row in range(len(self.series))]
        super().__init__(
            _examples(self.series, self.coordinates),
            domain=self.kinds,
            period=self.period,
            groups=repeat_of_row if repeats > 1 else None,
            held_out=_examples(self.held_series, self.held_coordinates),
            name=" × ".join(names),
            axes=names,
            about=self._facts_for_readout(),
        )

    def physical(self, coordinates: Coordinates) -> dict[str, Tensor]:
        """Turn coordinates into physical units, such as a frequency's logarithm into Hz.

        Args:
            coordinates: `[row, axis]`. With one axis, `[row]` or one number will do.

        Returns:
            Each swept parameter's values `[row]`, by name.

        Example:
            >>> sweep = Sweep("sine_frequency_hz", steps=8, length=256)
            >>> sweep.physical(0.0)["sine_frequency_hz"].item()
            1.0
        """
        given = torch.as_tensor(coordinates, dtype=torch.float64, device="cpu")
        axis_count = len(self.swept)
        if axis_count > 1 and given.shape[-1:] != (axis_count,):
            raise ValueError(f"Coordinates need {axis_count} axes, not shape {tuple(given.shape)}.")
        columns = given.reshape(-1, axis_count).T
        return {
            name: parameter.value(column)
            for (name, parameter), column in zip(self.swept.items(), columns, strict=True)
        }

    def at(
        self,
        coordinates: Coordinates,
        *,
        pinned: Mapping[str, float] | None = None,
        view: View | None = None,
        seed: int = 0,
    ) -> Tensor:
        """Make series anywhere on the sweep, with nuisance that no example has.

        Args:
            coordinates: `[row, axis]`. With one axis, `[row]` or one number will do.
            pinned: More values beside the sweep's own, such as a trend's slope.
            view: Replaces the sweep's own.
            seed: Of the nuisance.

        Returns:
            The series, float32 `[row, time]`.

        Example:
            >>> Sweep("sine_phase", steps=8, length=256).at([0.3, 1.2]).shape
            torch.Size([2, 256])
        """
        state = self._state(coordinates, also_pinned=pinned)
        nuisance_seed = child_seed(self.seed, 0, _FRESH_STREAM, seed)
        return (view or self.view).render(state, seed=nuisance_seed)

    def _state(
        self,
        coordinates: Coordinates,
        repeat: int = 0,
        also_pinned: Mapping[str, float] | None = None,
    ) -> State:
        values: dict[str, float | Tensor] = {
            **self.pinned,
            **(also_pinned or {}),
            **self.physical(coordinates),
        }
        # Noise components keep one draw for a whole repeat, so that only their scale moves.
        return self.process.pin(values, seed=child_seed(self.seed, repeat))

    def _render(self, coordinates: Tensor, repeat: int, stream: int) -> Tensor:
        state = self._state(coordinates, repeat)
        return self.view.render(state, seed=child_seed(self.seed, repeat, stream))

    def _swept_parameter(self, name: str, new_range: Range | None) -> Parameter:
        usual = self.process.parameter(name)
        if new_range is None:
            return usual
        if isinstance(new_range, Parameter):
            parameter = new_range
        elif usual.period:
            # Part of a circle is a line.
            parameter = Parameter(low=new_range[0], high=new_range[1])
        else:
            parameter = replace(usual, low=new_range[0], high=new_range[1])
        low, high = parameter.bounds(self.process.length)
        if not low < high:
            raise ValueError(f"{name} has the empty range [{low:g}, {high:g}].")
        return parameter

    def _check_signal_changes(self, ticks: list[Tensor]) -> None:
        def changes_along(axis: int, others_at: int) -> bool:
            line = [axis_ticks[[others_at]] for axis_ticks in ticks]
            line[axis] = ticks[axis]
            return bool(self.at(_product(line), view=View()).diff(dim=0).any())

        for axis, name in enumerate(self.swept):
            # At one end, another axis may be an amplitude of zero. So both ends are tried.
            if not (changes_along(axis, others_at=-1) or changes_along(axis, others_at=0)):
                raise ValueError(f"The signal never changes with {name}, given {self.pinned}.")

    def _facts_for_readout(self) -> dict[str, Any]:
        """What `estimate` needs to know to find the swept parameters in a forecast."""
        state = self._state(self.coordinates[:1])
        sines = {}
        for component, is_on in zip(self.process.components, state.present[0], strict=True):
            if is_on and component.formula is sine.formula:
                sines[component.name] = {
                    name: float(state.values[f"{component.name}_{name}"])
                    for name in component.parameters
                }
        middles_of_arcs = {
            name: (parameter.low + parameter.high) / 2
            for name, parameter in self.swept.items()
            if self.process.parameters[name].period and not parameter.period
        }
        return {
            "parameters": list(self.swept),
            "length": self.process.length,
            "pinned": self.pinned,
            "sines": sines,
            "middles": middles_of_arcs,
        }


def _check_names(
    names: list[str], pinned: Mapping[str, float], ranges: Mapping[str, Range]
) -> None:
    if not names or len(set(names)) < len(names):
        raise ValueError(f"Name one or more different parameters to sweep, not {names}.")
    for name in pinned:
        if name in names:
            raise ValueError(f"{name} cannot be both swept and pinned.")
    for name in ranges:
        if name not in names:
            raise ValueError(f"{name} has a range, but is not swept.")


def _step_counts(names: list[str], steps: int | Sequence[int] | None) -> list[int]:
    if steps is None:
        steps = round(_GRID_POINTS ** (1 / len(names)))
    counts = list(steps) if isinstance(steps, Sequence) else [steps] * len(names)
    if len(counts) != len(names) or min(counts) < 2:
        raise ValueError(f"steps must be at least 2 for each of {names}, not {steps}.")
    return counts


def _product(ticks: list[Tensor]) -> Tensor:
    """Every combination of the axes' ticks, `[point, axis]`."""
    return torch.cartesian_prod(*ticks).reshape(-1, len(ticks))


def _examples(
    series: Tensor, coordinates: Tensor
) -> list[tuple[Tensor, float | tuple[float, ...]]]:
    values = [tuple(row) if len(row) > 1 else row[0] for row in coordinates.tolist()]
    return list(zip(series, values, strict=True))
