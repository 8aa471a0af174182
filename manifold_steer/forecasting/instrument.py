"""Fixed, seeded signals, and the scores that a model's layers earn on them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from torch import Tensor

from manifold_steer import limits
from manifold_steer.clouds.scores import Scores, score
from manifold_steer.evaluation.probes import Probe, probe_parameters
from manifold_steer.evaluation.quadrants import organisation, quadrant
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.points import as_rows
from manifold_steer.progress import progress
from manifold_steer.running.adapter import Adapter
from manifold_steer.running.features import features
from manifold_steer.running.site import Layer
from manifold_steer.signals import Component, Process, State, Sweep, View, factors
from manifold_steer.signals.process import UnknownParameter

Factor = str | Sweep
Factors = Factor | Sequence[Factor] | Mapping[str, Factor]
Clouds = dict[Layer, Tensor]
"""Each layer's features, `[series, width]`."""

_FORECASTABLE: dict[str, Callable[..., Sweep]] = {
    "phase": factors.phase,
    "frequency": factors.frequency,
    "slope": factors.slope,
    "torus": factors.torus,
}
_GRID_POINTS = 128
_FEWEST_SAMPLES = 16
"""A probe is fitted on half of the samples, and is chosen and scored on a quarter each."""


class _RandomSeries(NamedTuple):
    """Series for the probes, in which every parameter of a sweep's components varies."""

    state: State
    series: Tensor


class Instrument:
    """Shows the same series to every model that it measures. `ms.sweep` describes the options."""

    def __init__(
        self,
        factors: Factors,
        *,
        layers: Sequence[Layer] | None,
        length: int,
        steps: int | None,
        samples: int,
        noise: float,
        collapse_below: float,
        seed: int,
    ) -> None:
        self.factors = _by_name(factors)
        self.layers = layers
        self.collapse_below = collapse_below
        self.samples = limits.count("samples", samples, _FEWEST_SAMPLES, limits.EXAMPLES)
        self.seed = limits.count("seed", seed, 0)
        self._length = limits.count("length", length, 2)
        self._steps = None if steps is None else limits.count("steps", steps, 4, limits.VALUES)
        self.sweeps = {name: self.sweep(name, View(noise=noise)) for name in self.factors}

        # Factors of the same components share their random series, and so one pass of the model.
        self._random: dict[str, _RandomSeries] = {}
        for sweep in self.sweeps.values():
            if _source(sweep) not in self._random:
                process = Process(sweep.process.length, _components(sweep))
                state = process.draw(samples, k=len(process.components), seed=seed)
                self._random[_source(sweep)] = _RandomSeries(state, sweep.view.render(state))

    def sweep(self, name: str, view: View, repeats: int = 1) -> Sweep:
        """A factor's sweep. One that the user built stays as it is."""
        factor = self.factors[name]
        if isinstance(factor, Sweep):
            return factor
        options: dict[str, Any] = {
            "length": self._length,
            "seed": self.seed,
            "view": view,
            "repeats": repeats,
        }
        if self._steps is not None:
            options["steps"] = self._steps
        if factor in _FORECASTABLE:
            return _FORECASTABLE[factor](**options)

        parameters = factor.split("+")
        options.setdefault("steps", round(_GRID_POINTS ** (1 / len(parameters))))
        try:
            return Sweep(parameters, **options)
        except UnknownParameter as error:
            raise ValueError(f"{error} Other factors: {', '.join(_FORECASTABLE)}.") from None

    @property
    def settings(self) -> dict[str, Any]:
        """All that the scores depend on besides the model. A tracker's log starts with these."""
        settings: dict[str, Any] = {
            "samples": self.samples,
            "seed": self.seed,
            "collapse_below": self.collapse_below,
            "layers": None if self.layers is None else [str(layer) for layer in self.layers],
            "factors": list(self.sweeps),
        }
        for name, sweep in self.sweeps.items():
            settings |= {
                f"{name} length": sweep.process.length,
                f"{name} points": [len(sweep.series), len(sweep.held_series)],
                f"{name} range": repr(sweep.swept),
                f"{name} pinned": {key: float(value) for key, value in sweep.pinned.items()},
                f"{name} view": repr(sweep.view),
                f"{name} seed": sweep.seed,
            }
        return settings

    def measure(self, adapter: Adapter) -> tuple[pd.DataFrame, dict[str, Clouds]]:
        """A row for each factor, swept parameter and layer, and each sweep's clouds."""
        rows = []
        clouds = {}
        with progress(len(self._random) + len(self.sweeps), "measuring") as bar:
            random_clouds = {}
            for source, random in self._random.items():
                random_clouds[source] = self._features(adapter, random.series)
                bar.update()
            for name, sweep in self.sweeps.items():
                clouds[name] = self._features(adapter, sweep.series)
                held_out = self._features(adapter, sweep.held_series)
                probes = self._probes(sweep, random_clouds[_source(sweep)])
                for layer, points in clouds[name].items():
                    for row in self._layer_rows(sweep, layer, points, held_out[layer], probes):
                        rows.append({"factor": name, **row})
                bar.update()
        return pd.DataFrame(rows), clouds

    def _features(self, adapter: Adapter, series: Tensor) -> Clouds:
        clouds = features(adapter, series, self.layers)
        for layer, points in clouds.items():
            # This raises, naming the layer, if any activation is not finite.
            as_rows(points, f"Layer {layer} of {adapter.name}")
        return clouds

    def _probes(self, sweep: Sweep, clouds: Clouds) -> dict[tuple[str, Layer], Any]:
        """The rows that `probe_parameters` gives on the random series, by parameter and layer."""
        names = list(sweep.swept)
        state = self._random[_source(sweep)].state
        values = pd.DataFrame({name: state.values[name].numpy() for name in names})
        # A swept part of a circle is a line, but the random values go all the way round.
        domain = Domain(tuple(state.process.parameters[name].period for name in names))
        table = probe_parameters(clouds, values, names, domain=domain, seed=self.seed)
        return {(row.target, row.layer): row for row in table.itertuples()}

    def _layer_rows(
        self,
        sweep: Sweep,
        layer: Layer,
        points: Tensor,
        held_out: Tensor,
        probes: dict[tuple[str, Layer], Any],
    ) -> list[dict[str, Any]]:
        """One layer's row of the table for each swept parameter."""
        scores = score(
            points,
            sweep.coordinates,
            sweep.kinds,
            sweep.period,
            validation=(held_out, sweep.held_coordinates),
            collapse_below=self.collapse_below,
        )
        del scores["graph_by_k"]  # It does not fit in a cell.
        pinned_probe = Probe.fit(points, sweep.coordinates, sweep.domain)
        pinned_r2 = pinned_probe.r2(held_out, sweep.held_coordinates)

        rows = []
        for axis, parameter in enumerate(sweep.swept):
            probe = probes[parameter, layer]
            # A surface can keep its order with a whole axis erased, so each axis is judged alone.
            own_scores = scores if len(sweep.swept) == 1 else self._line_scores(sweep, points, axis)
            row = {
                "parameter": parameter,
                "layer": layer,
                "chosen": probe.chosen,
                "quadrant": str(quadrant(probe.score, own_scores)),
                "probe_r2": probe.score,
                "pinned_probe_r2": pinned_r2[axis],
                "order": _cell(organisation(own_scores), axis),
            }
            rows.append(row | {key: _cell(value, axis) for key, value in scores.items()})
        return rows

    def _line_scores(self, sweep: Sweep, points: Tensor, axis: int) -> Scores:
        """The scores of the grid line along one axis that ends at the sweep's last point."""
        matches_last = sweep.coordinates == sweep.coordinates[-1]
        matches_last[:, axis] = True
        on_line = matches_last.all(1)
        return score(
            points[on_line],
            sweep.coordinates[on_line, axis],
            sweep.kinds[axis],
            sweep.period[axis],
            collapse_below=self.collapse_below,
        )


def _cell(value: float | tuple[float | None, ...] | None, axis: int) -> float:
    """A score along one axis, as a table holds it."""
    along_axis = value[axis] if isinstance(value, tuple) else value
    return math.nan if along_axis is None else along_axis


def _by_name(factors: Factors) -> dict[str, Factor]:
    if isinstance(factors, Factor):
        factors = [factors]
    given = list(factors.values() if isinstance(factors, Mapping) else factors)
    if not given or not all(isinstance(factor, Factor) for factor in given):
        raise ValueError(f"Give one or more factors, as names or Sweeps, not {factors!r:.80}.")
    if isinstance(factors, Mapping):
        return dict(factors)
    names = [factor if isinstance(factor, str) else factor.name for factor in given]
    if len(set(names)) < len(names):
        raise ValueError(f"Two of the factors {names} share a name. Name them in a dict.")
    return dict(zip(names, given, strict=True))


def _components(sweep: Sweep) -> list[Component]:
    """The components that are on in a sweep's series."""
    named = {*sweep.swept, *sweep.pinned}
    return [component for component in sweep.process.components if named & component.labels.keys()]


def _source(sweep: Sweep) -> str:
    """A key that is equal for sweeps whose probes can use the same random series."""
    return repr((_components(sweep), sweep.process.length, sweep.view))
