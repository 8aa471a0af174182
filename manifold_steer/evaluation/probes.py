"""Linear probes in closed form: what can be read from features, whatever their shape."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.points import COLLAPSE, Array, Data, as_rows, relative_spread

PENALTIES = tuple(10.0**power for power in range(-8, 5))
"""In units of the mean eigenvalue, so that a probe does not depend on the features' scale."""


@dataclass(frozen=True, eq=False)
class Probe:
    """Ridge regression. A circular target is read as a cosine and a sine, and then as an angle."""

    weight: Array
    """`[width, column]`: a column for each target on a line, and two for each on a circle."""
    bias: Array
    domain: Domain

    @classmethod
    def fit(
        cls,
        features: Data,
        targets: Data,
        domain: Domain | None = None,
        *,
        penalties: Sequence[float] = PENALTIES,
    ) -> "Probe":
        """Fit `[row, width]` to `[row]` or `[row, target]`, leaving out a target's NaN rows.

        Each column takes the penalty with the least leave-one-out error.
        """
        x = as_rows(features, "features")
        y, domain = _targets(targets, domain, len(x))
        if not len(penalties) or min(penalties) <= 0:
            raise ValueError(f"penalties must be positive, not {penalties!r}.")
        counts = (~np.isnan(y)).sum(0)
        if counts.min() < 3:
            raise ValueError(f"Target {counts.argmin()} has {counts.min()} rows; a probe needs 3.")
        y = domain.embed(torch.from_numpy(y)).numpy()
        # Targets that are known on the same rows share one decomposition.
        groups: dict[bytes, list[int]] = {}
        for column, unknown in enumerate(np.isnan(y).T):
            groups.setdefault(unknown.tobytes(), []).append(column)
        weight, bias = np.empty((x.shape[1], y.shape[1])), np.empty(y.shape[1])
        for columns in groups.values():
            rows = ~np.isnan(y[:, columns[0]])
            weight[:, columns], bias[columns] = _ridge(x[rows], y[rows][:, columns], penalties)
        return cls(weight, bias, domain)

    def predict(self, features: Data) -> Array:
        """`[row, target]`."""
        x = as_rows(features, "features")
        if x.shape[1] != len(self.weight):
            raise ValueError(f"The probe reads width {len(self.weight)}, not {x.shape[1]}.")
        columns = iter((x @ self.weight + self.bias).T)
        found = []
        for period, first in zip(self.domain.periods, columns, strict=False):
            found.append(np.arctan2(next(columns), first) * period / math.tau if period else first)
        return self.domain.wrap(torch.from_numpy(np.stack(found, 1))).numpy()

    def r2(self, features: Data, targets: Data) -> Array:
        """R² of each target on these rows, `[target]`."""
        return r2(self.predict(features), targets, self.domain)

    @property
    def direction(self) -> Array:
        """`[column, width]`: the shortest move that adds 1 to a column and leaves the others."""
        return np.linalg.pinv(self.weight)


def _ridge(x: Array, y: Array, penalties: Sequence[float]) -> tuple[Array, Array]:
    """Weight and bias. One eigendecomposition, on the smaller side of x, serves every penalty."""
    x_mean, y_mean = x.mean(0), y.mean(0)
    # Rounding error can follow a factor closely, and scale-free penalties would read it.
    if relative_spread(x) <= COLLAPSE:
        return np.zeros((x.shape[1], y.shape[1])), y_mean
    x, y = x - x_mean, y - y_mean
    wide = len(x) <= x.shape[1]
    values, vectors = np.linalg.eigh(x @ x.T if wide else x.T @ x)
    keep = values > values[-1] * 1e-13  # what lies below is the decomposition's own rounding
    values, vectors, unit = values[keep, None], vectors[:, keep], values.mean()
    left = vectors if wide else x @ vectors / np.sqrt(values.T)  # [row, direction], orthonormal
    along, squares = left.T @ y, left**2

    errors = []
    for penalty in penalties:
        shrink = values / (values + penalty * unit)
        leverage = 1 / len(x) + squares @ shrink
        errors.append((((y - left @ (shrink * along)) / (1 - leverage)) ** 2).sum(0))
    best = np.asarray(penalties)[np.argmin(errors, 0)] * unit
    weight = x.T @ (left @ (along / (values + best)))
    return weight, y_mean - x_mean @ weight


def r2(predictions: Data, targets: Data, domain: Domain | None = None) -> Array:
    """1 - SSE/SST for each target, on its rows that are not NaN; NaN if it does not vary there.

    Round a circle, errors go the short way and SST is taken about the circular mean.
    """
    found = as_rows(predictions, "predictions")
    y, domain = _targets(targets, domain, len(found))
    result = np.full(y.shape[1], np.nan)
    for t, (truth, guess, period) in enumerate(zip(y.T, found.T, domain.periods, strict=True)):
        truth, guess = truth[~np.isnan(truth)], guess[~np.isnan(truth)]
        if len(truth) and np.ptp(truth):
            centre = truth.mean()
            if period:
                centre = np.angle(np.exp(1j * math.tau / period * truth).sum()) * period / math.tau
            both = torch.from_numpy(np.stack([guess, np.full_like(guess, centre)])[..., None])
            sse, sst = (
                Domain((period,)).distance(both, torch.tensor(truth)[:, None]).square().sum(1)
            )
            result[t] = 1 - sse / sst
    return result


def auroc(predictions: Data, present: Data) -> Array:
    """The chance that a row with a component outranks one without; NaN if either kind is absent."""
    # scikit-learn takes a second to load, and most users of this module never need it.
    from sklearn.metrics import roc_auc_score

    found = as_rows(predictions, "predictions")
    y = as_rows(present, "present", rows=len(found))
    if not np.isin(y, (0, 1)).all():
        raise ValueError("present must hold only 0 and 1, or booleans.")
    result = np.full(y.shape[1], np.nan)
    for t, (on, guess) in enumerate(zip(y.T == 1, found.T, strict=True)):
        if on.any() and not on.all():
            result[t] = roc_auc_score(on, guess)
    return result


def probe_components(
    layers: Mapping[Any, Data], present: Data, names: Sequence[str] | None = None, *, seed: int = 0
) -> pd.DataFrame:
    """AUROC for each column of `present` at each layer. `probe_parameters` describes the table."""
    y, domain = _targets(present, None)
    return _by_layer(layers, y, domain, names, auroc, seed)


def probe_parameters(
    layers: Mapping[Any, Data],
    values: Data,
    names: Sequence[str] | None = None,
    *,
    domain: Domain | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Masked R² for each column of `values`, from each layer's features `[row, width]`.

    Half of the rows fit the probes, a quarter choose the layer, and a quarter give the score, so
    the choice does not flatter it. The table has a row for each layer and target, "macro" (their
    mean) included, and the columns `layer`, `target`, `selection`, `score` and `chosen`.
    """
    y, domain = _targets(values, domain)
    return _by_layer(layers, y, domain, names, lambda guess, truth: r2(guess, truth, domain), seed)


def _by_layer(
    layers: Mapping[Any, Data],
    y: Array,
    domain: Domain,
    names: Sequence[str] | None,
    metric: Callable[[Array, Array], Array],
    seed: int,
) -> pd.DataFrame:
    labels: list[Hashable] = list(range(y.shape[1]) if names is None else names)
    if len(set(labels)) != y.shape[1] or len(labels) != y.shape[1]:
        raise ValueError(f"{y.shape[1]} targets need as many distinct names, not {labels}.")
    if not layers:
        raise ValueError("There are no layers to probe.")
    order = np.random.default_rng(seed).permutation(len(y))
    train, select, report = np.split(order, [len(y) // 2, 3 * len(y) // 4])
    tables = []
    for layer, features in layers.items():
        x = as_rows(features, f"layer {layer}", rows=len(y))
        probe = Probe.fit(x[train], y[train], domain)
        table = pd.DataFrame(index=pd.Index(labels, name="target", dtype=object))
        for column, rows in (("selection", select), ("score", report)):
            table[column] = metric(probe.predict(x[rows]), y[rows])
        table.loc["macro"] = table.mean()
        tables.append(table.reset_index().assign(layer=layer))
    table = pd.concat(tables, ignore_index=True)[["layer", "target", "selection", "score"]]
    place = table.groupby("target", sort=False)["selection"].rank(method="first", ascending=False)
    return table.assign(chosen=place == 1)


def _targets(targets: Data, domain: Domain | None, rows: int | None = None) -> tuple[Array, Domain]:
    y = as_rows(targets, "targets", rows=rows, nan=True)
    if domain is not None and domain.ndim != y.shape[1]:
        raise ValueError(f"There are {y.shape[1]} targets, but the domain has {domain.ndim} axes.")
    return y, domain or Domain((None,) * y.shape[1])
