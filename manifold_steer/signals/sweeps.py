"""Move one parameter, or two, while all else is pinned."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from manifold_steer.concepts import Concept
from manifold_steer.signals.components import COMPONENTS, Component, sine
from manifold_steer.signals.parameters import Parameter
from manifold_steer.signals.process import Process, State, View, child_seed

Coordinates = Tensor | Sequence[float] | Sequence[Sequence[float]] | float


class Sweep(Concept):
    """A concept whose examples lie on a grid, and whose held-out examples lie half way between.

    An example's value is its coordinate: the parameter itself, or the logarithm of a frequency.

    Args:
        parameters: a parameter's name, or several for a product grid.
        steps: along each axis. Event times get fewer if the window is too short for them all.
        length: of each series.
        pinned: values of other parameters. One of another component adds that component.
        ranges: for a swept parameter, a new `(low, high)`, or a Parameter to take its place.
        repeats: series at each grid point, each with its own noise. They are the groups.
        view: the nuisance.
        components: those that the names refer to.

    Attributes:
        series, coordinates: the examples as `[row, time]` and `[row, axis]`.
        held_series, held_coordinates: the held-out ones.
        kinds, period: the domain as `score` takes it.
    """

    def __init__(
        self,
        parameters: str | Sequence[str],
        steps: int | Sequence[int] | None = None,
        *,
        length: int = 5000,
        pinned: Mapping[str, float] | None = None,
        ranges: Mapping[str, tuple[float, float] | Parameter] | None = None,
        repeats: int = 1,
        view: View | None = None,
        components: Sequence[Component] = COMPONENTS,
        seed: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        names = [parameters] if isinstance(parameters, str) else list(parameters)
        if not names or len(set(names)) < len(names):
            raise ValueError(f"Name one or more different parameters to sweep, not {names}.")
        steps = round(1024 ** (1 / len(names))) if steps is None else steps
        counts = list(steps) if isinstance(steps, Sequence) else [steps] * len(names)
        if len(counts) != len(names) or min(counts) < 2:
            raise ValueError(f"steps must be at least 2 for each of {names}, not {steps}.")
        if repeats < 1:
            raise ValueError(f"repeats must be at least 1, not {repeats}.")
        self.pinned, self.view, self.seed = dict(pinned or {}), view or View(), seed
        if both := sorted(self.pinned.keys() & set(names)):
            raise ValueError(f"{both[0]} cannot be both swept and pinned.")
        if unswept := sorted((ranges or {}).keys() - set(names)):
            raise ValueError(f"{unswept[0]} has a range, but is not swept.")
        self.process = Process(length, components, device=device)
        self.swept = {name: self._axis(name, (ranges or {}).get(name)) for name in names}

        ticks = [p.grid(n, length) for p, n in zip(self.swept.values(), counts, strict=True)]
        grid, between = (
            torch.cartesian_prod(*side).reshape(-1, len(names)) for side in zip(*ticks, strict=True)
        )
        self._check_changes([axis for axis, _ in ticks])
        self.coordinates, self.held_coordinates = grid.repeat(repeats, 1), between
        self.series = torch.cat([self._render(grid, repeat, 0) for repeat in range(repeats)])
        self.held_series = self._render(between, 0, 1)
        self.period = tuple(p.period for p in self.swept.values())
        self.kinds = tuple("circle" if period else "line" for period in self.period)
        super().__init__(
            _examples(self.series, self.coordinates),
            domain=self.kinds,
            period=self.period,
            groups=[row // len(grid) for row in range(len(self.series))] if repeats > 1 else None,
            held_out=_examples(self.held_series, between),
            name=" × ".join(names),
            axes=names,
            about={
                "parameters": names,
                "length": length,
                "pinned": self.pinned,
                "sines": self._sines(),
                "middles": {
                    name: (p.low + p.high) / 2
                    for name, p in self.swept.items()
                    if self.process.parameters[name].period and not p.period
                },
            },
        )

    def _sines(self) -> dict[str, dict[str, float]]:
        """The sines that are on, so that a readout knows what to look for in a forecast."""
        state = self._state(self.coordinates[:1], 0, {})
        return {
            c.name: {key: float(state.values[f"{c.name}_{key}"]) for key in c.parameters}
            for c, on in zip(self.process.components, state.present[0], strict=True)
            if on and c.formula is sine.formula
        }

    def physical(self, coordinates: Coordinates) -> dict[str, Tensor]:
        """Each swept parameter's values `[row]` at coordinates `[row, axis]`."""
        u = torch.as_tensor(coordinates, dtype=torch.float64)
        if len(self.swept) > 1 and u.shape[-1:] != (len(self.swept),):
            raise ValueError(
                f"Coordinates need {len(self.swept)} axes, not shape {tuple(u.shape)}."
            )
        columns = u.reshape(-1, len(self.swept)).T
        return {name: p.value(c) for (name, p), c in zip(self.swept.items(), columns, strict=True)}

    def at(
        self,
        coordinates: Coordinates,
        *,
        pinned: Mapping[str, float] | None = None,
        view: View | None = None,
        seed: int = 0,
    ) -> Tensor:
        """Series `[row, time]` anywhere on the sweep, with nuisance that no example has.

        `pinned` adds to the sweep's own, such as a trend, and `view` replaces its own.
        """
        state = self._state(coordinates, 0, pinned or {})
        return (view or self.view).render(state, seed=child_seed(self.seed, 0, 2, seed))

    def _state(self, coordinates: Coordinates, repeat: int, pinned: Mapping[str, float]) -> State:
        values: dict[str, float | Tensor] = {**self.pinned, **pinned, **self.physical(coordinates)}
        # Noise components keep one draw for a whole repeat, so that only their scale moves.
        return self.process.pin(values, seed=child_seed(self.seed, repeat))

    def _render(self, coordinates: Tensor, repeat: int, side: int) -> Tensor:
        state = self._state(coordinates, repeat, {})
        return self.view.render(state, seed=child_seed(self.seed, repeat, side))

    def _axis(self, name: str, instead: tuple[float, float] | Parameter | None) -> Parameter:
        axis = self.process.parameter(name)
        if instead is None:
            return axis
        if not isinstance(instead, Parameter):
            # Part of a circle is a line.
            instead = replace(
                Parameter(0, 1) if axis.period else axis, low=instead[0], high=instead[1]
            )
        low, high = instead.bounds(self.process.length)
        if not low < high:
            raise ValueError(f"{name} has the empty range [{low:g}, {high:g}].")
        return instead

    def _check_changes(self, ticks: list[Tensor]) -> None:
        for a, name in enumerate(self.swept):
            # Two places, since at one the other axis may be an amplitude of zero.
            lines = (
                torch.cartesian_prod(*(t if b == a else t[[end]] for b, t in enumerate(ticks)))
                for end in (-1, 0)
            )
            if not any(self.at(line, view=View()).diff(dim=0).any() for line in lines):
                raise ValueError(f"The signal never changes with {name}, given {self.pinned}.")


def _examples(
    series: Tensor, coordinates: Tensor
) -> list[tuple[Tensor, float | tuple[float, ...]]]:
    values = [tuple(row) if len(row) > 1 else row[0] for row in coordinates.tolist()]
    return list(zip(series, values, strict=True))
