"""Fixed, seeded signals, and the scores that a model's layers earn on them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from torch import Tensor

from manifold_steer import limits
from manifold_steer.clouds.scores import Scores, score
from manifold_steer.evaluation.probes import Probe, probe_parameters
from manifold_steer.evaluation.quadrants import order, quadrant
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.points import COLLAPSE, as_rows
from manifold_steer.progress import progress
from manifold_steer.running.adapter import Adapter, Layer
from manifold_steer.running.features import features
from manifold_steer.signals import Component, Process, State, Sweep, View, factors

Factor = str | Sweep
Factors = Factor | Sequence[Factor] | Mapping[str, Factor]
Clouds = dict[Layer, Tensor]  # each `[row, width]`

_FORECASTABLE: dict[str, Callable[..., Sweep]] = {
    "phase": factors.phase,
    "frequency": factors.frequency,
    "slope": factors.slope,
    "torus": factors.torus,
}
_STEPS = 128
_FEWEST = 16  # samples: a probe fits on half, and is chosen and scored on a quarter each


class Instrument:
    """The same series for every model that it measures. `manifold_steer.sweep` has the options."""

    def __init__(
        self,
        factors: Factors,
        *,
        layers: Sequence[Layer] | None = None,
        length: int = 256,
        steps: int | None = None,
        samples: int = 1024,
        noise: float = 0.0,
        collapse_below: float = COLLAPSE,
        seed: int = 0,
    ) -> None:
        self.factors = _named(factors)
        self.layers, self.collapse_below = layers, collapse_below
        self.samples = limits.count("samples", samples, _FEWEST, limits.EXAMPLES)
        self.seed = limits.count("seed", seed, 0)
        self._options: dict[str, Any] = {"length": limits.count("length", length, 2), "seed": seed}
        if steps is not None:
            self._options["steps"] = limits.count("steps", steps, 4, limits.VALUES)
        self.sweeps = {name: self.sweep(name, view=View(noise=noise)) for name in self.factors}
        # Factors of the same components share one draw, and so one pass through the model.
        self._draws: dict[Any, tuple[State, Tensor]] = {}
        for sweep in self.sweeps.values():
            if (source := _source(sweep)) not in self._draws:
                process = Process(sweep.process.length, _components(sweep))
                state = process.draw(samples, len(process.components), seed=seed)
                self._draws[source] = state, sweep.view.render(state)

    def sweep(self, name: str, **options: Any) -> Sweep:
        """A factor's sweep. One that the user built stays as it is."""
        factor, options = self.factors[name], self._options | options
        if isinstance(factor, Sweep):
            return factor
        if factor in _FORECASTABLE:
            return _FORECASTABLE[factor](**options)
        parameters = factor.split("+")
        try:
            return Sweep(parameters, **{"steps": round(_STEPS ** (1 / len(parameters)))} | options)
        except ValueError as error:
            if "Unknown parameter" not in str(error):
                raise
            raise ValueError(f"{error} Other factors: {', '.join(_FORECASTABLE)}.") from None

    @property
    def settings(self) -> dict[str, Any]:
        """All that the scores depend on besides the model, as JSON holds it."""
        settings = {key: getattr(self, key) for key in ("samples", "seed", "collapse_below")}
        settings["layers"] = None if self.layers is None else list(map(str, self.layers))
        settings["factors"] = list(self.sweeps)
        for name, sweep in self.sweeps.items():
            settings |= {
                f"{name} length": sweep.process.length,
                f"{name} points": [len(sweep.series), len(sweep.held_series)],
                f"{name} range": repr(sweep.swept),
                f"{name} pinned": {key: float(x) for key, x in sweep.pinned.items()},
                f"{name} view": repr(sweep.view),
                f"{name} seed": sweep.seed,
            }
        return settings

    def measure(self, adapter: Adapter) -> tuple[pd.DataFrame, dict[str, Clouds]]:
        """A row for each factor, swept parameter and layer; and each sweep's features."""
        rows, clouds = [], {}
        with progress(len(self._draws) + len(self.sweeps), "measuring") as bar:
            drawn = {}
            for source, (_, series) in self._draws.items():
                drawn[source] = self._features(adapter, series)
                bar.update()
            for name, sweep in self.sweeps.items():
                clouds[name] = self._features(adapter, sweep.series)
                held = self._features(adapter, sweep.held_series)
                found = self._rows(sweep, clouds[name], held, drawn[_source(sweep)])
                rows += [{"factor": name, **row} for row in found]
                bar.update()
        return pd.DataFrame(rows), clouds

    def _features(self, adapter: Adapter, series: Tensor) -> Clouds:
        found = features(adapter, series, self.layers)
        for layer, points in found.items():
            as_rows(points, f"Layer {layer} of {adapter.name}")
        return found

    def _rows(self, sweep: Sweep, grid: Clouds, held: Clouds, drawn: Clouds) -> list[Scores]:
        names, state = list(sweep.swept), self._draws[_source(sweep)][0]
        values = pd.DataFrame({name: state.values[name].numpy() for name in names})
        # A swept part of a circle is a line, but the drawn values go all the way round.
        domain = Domain(tuple(state.process.parameters[name].period for name in names))
        probes = probe_parameters(drawn, values, names, domain=domain, seed=self.seed)
        probed = {(row.target, row.layer): row for row in probes.itertuples()}
        rows = []
        for layer, points in grid.items():
            validation = held[layer], sweep.held_coordinates
            scores = score(
                points,
                sweep.coordinates,
                sweep.kinds,
                sweep.period,
                validation=validation,
                collapse_below=self.collapse_below,
            )
            del scores["graph_by_k"]
            pinned = Probe.fit(points, sweep.coordinates, sweep.domain).r2(*validation)
            for axis, name in enumerate(names):
                probe = probed[name, layer]
                alone = scores if len(names) == 1 else self._line(sweep, points, axis)
                rows.append(
                    {
                        "parameter": name,
                        "layer": layer,
                        "chosen": probe.chosen,
                        "quadrant": str(quadrant(probe.score, alone)),
                        "probe_r2": probe.score,
                        "pinned_probe_r2": pinned[axis],
                        "order": _along(order(alone), axis),
                        **{key: _along(x, axis) for key, x in scores.items()},
                    }
                )
        return rows

    def _line(self, sweep: Sweep, points: Tensor, axis: int) -> Scores:
        """The scores of one grid line. A surface can keep its order with a whole axis erased."""
        same = sweep.coordinates == sweep.coordinates[-1]
        same[:, axis] = True
        on = same.all(1).cpu()
        return score(
            points[on],
            sweep.coordinates[on, axis],
            sweep.kinds[axis],
            sweep.period[axis],
            collapse_below=self.collapse_below,
        )


def _along(value: Any, axis: int) -> Any:
    """A score along one axis, as a table's cell."""
    value = value[axis] if isinstance(value, tuple) else value
    return float("nan") if value is None else value


def _named(factors: Factors) -> dict[str, Factor]:
    listed = [factors] if isinstance(factors, Factor) else factors
    given = list(listed.values() if isinstance(listed, Mapping) else listed)
    if not given or not all(isinstance(factor, Factor) for factor in given):
        raise ValueError(f"Give one or more factors, as names or Sweeps, not {factors!r:.80}.")
    names = [x if isinstance(x, str) else x.name for x in listed]
    if len(set(names)) < len(names):
        raise ValueError(f"Two of the factors {names} share a name. Name them in a dict.")
    return dict(zip(names, given, strict=True))


def _components(sweep: Sweep) -> list[Component]:
    named = {*sweep.swept, *sweep.pinned}
    return [c for c in sweep.process.components if not named.isdisjoint(c.labels)]


def _source(sweep: Sweep) -> str:
    return repr((_components(sweep), sweep.process.length, sweep.view))
