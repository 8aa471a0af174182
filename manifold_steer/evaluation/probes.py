"""Linear probes in closed form: what can be read from features, whatever their shape."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd
import torch

from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.points import COLLAPSE, Array, Data, as_rows, relative_spread

LayerName = TypeVar("LayerName", bound=Hashable)

PENALTIES = tuple(10.0**power for power in range(-8, 5))
"""In units of the mean eigenvalue, so that a probe does not depend on the features' scale."""

_FEWEST_ROWS = 3
_ROUNDING = 1e-13
"""An eigenvalue below this share of the largest is the decomposition's own rounding error."""


@dataclass(frozen=True, eq=False)
class Probe:
    """Ridge regression from features to targets. Make one with `Probe.fit`.

    A target on a circle is read as a cosine and a sine, and then as an angle.

    Attributes:
        weight: `[width, column]`, with a column for each target on a line and two for each on a
            circle.
        bias: `[column]`.
        domain: One axis for each target.
    """

    weight: Array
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
        """Fit a probe for each target.

        Args:
            features: `[row, width]`, as a tensor or an array.
            targets: `[row]` or `[row, target]`. A target is fitted on the rows where it is not NaN.
            domain: Says which targets lie on circles. By default none does.
            penalties: Each column takes the one with the least leave-one-out error. They are in
                units of the features' mean eigenvalue.

        Returns:
            The fitted probe.

        Example:
            >>> points, turns = ms.signals.shape("circle")
            >>> probe = Probe.fit(points[100:], turns[100:], Domain.of("circle", period=1))
            >>> probe.r2(points[:100], turns[:100]).round(1)
            array([1.])
        """
        features = as_rows(features, "features")
        targets, domain = _checked_targets(targets, domain, rows=len(features))
        if len(penalties) == 0 or min(penalties) <= 0:
            raise ValueError(f"penalties must be positive, not {penalties!r}.")
        known_counts = (~np.isnan(targets)).sum(axis=0)
        if known_counts.min() < _FEWEST_ROWS:
            raise ValueError(
                f"Target {known_counts.argmin()} has {known_counts.min()} rows; "
                f"a probe needs {_FEWEST_ROWS}."
            )

        embedded = domain.embed(torch.from_numpy(targets)).numpy()
        weight = np.empty((features.shape[1], embedded.shape[1]))
        bias = np.empty(embedded.shape[1])
        for columns in _columns_known_on_the_same_rows(embedded):
            known = ~np.isnan(embedded[:, columns[0]])
            weight[:, columns], bias[columns] = _ridge(
                features[known], embedded[known][:, columns], penalties
            )
        return cls(weight, bias, domain)

    def predict(self, features: Data) -> Array:
        """Read the targets from features.

        Args:
            features: `[row, width]`.

        Returns:
            `[row, target]`. On a circle, a prediction lies in [0, period).

        Example:
            >>> Probe.fit([0, 1, 2, 3], [0, 10, 20, 30]).predict([1.5]).round(3)
            array([[15.]])
        """
        features = as_rows(features, "features")
        if features.shape[1] != len(self.weight):
            raise ValueError(f"The probe reads width {len(self.weight)}, not {features.shape[1]}.")
        columns = iter((features @ self.weight + self.bias).T)
        predictions = []
        for period in self.domain.periods:
            if period:
                cosine, sine = next(columns), next(columns)
                predictions.append(np.arctan2(sine, cosine) * period / math.tau)
            else:
                predictions.append(next(columns))
        return self.domain.wrap(torch.from_numpy(np.stack(predictions, axis=1))).numpy()

    def r2(self, features: Data, targets: Data) -> Array:
        """Score the probe, best on rows that it was not fitted on.

        Args:
            features: `[row, width]`.
            targets: The true values, `[row]` or `[row, target]`. NaNs are left out.

        Returns:
            The R² of each target, `[target]`.

        Example:
            >>> Probe.fit([0, 1, 2, 3], [0, 10, 20, 30]).r2([4, 5], [40, 50]).round(3)
            array([1.])
        """
        return r2(self.predict(features), targets, self.domain)

    @property
    def direction(self) -> Array:
        """`[column, width]`: the shortest move that adds 1 to a column and leaves the others."""
        return np.linalg.pinv(self.weight)


def probe_parameters(
    layers: Mapping[LayerName, Data],
    values: Data,
    names: Sequence[str] | None = None,
    *,
    domain: Domain | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Find how well each layer's features predict some numbers, by R².

    Half of the rows fit the probes, a quarter choose the best layer, and the last quarter give the
    score, so that the choice does not flatter it.

    Args:
        layers: Each layer's features `[row, width]`, as `ms.features` gives them.
        values: `[row]` or `[row, target]`. A target is used on the rows where it is not NaN.
        names: The targets' names. By default they are numbered.
        domain: Says which targets lie on circles. By default none does.
        seed: Fixes how the rows are split.

    Returns:
        A row for each layer and target, and for "macro", the mean of the targets. The columns are
        `layer`, `target`, `selection` (R² on the rows that choose), `score` (R² on the last
        quarter) and `chosen` (whether this is the target's best layer).

    Example:
        >>> points, along = ms.signals.shape("line")
        >>> table = probe_parameters({"clean": points, "shuffled": points[::-1]}, along, ["along"])
        >>> table.query("chosen and target == 'along'").layer.item()
        'clean'
    """
    targets, domain = _checked_targets(values, domain)
    return _by_layer(layers, targets, domain, names, metric=partial(r2, domain=domain), seed=seed)


def probe_components(
    layers: Mapping[LayerName, Data],
    present: Data,
    names: Sequence[str] | None = None,
    *,
    seed: int = 0,
) -> pd.DataFrame:
    """Find how well each layer's features tell whether something is present, by AUROC.

    Args:
        layers: Each layer's features `[row, width]`, as `ms.features` gives them.
        present: Booleans, or 0 and 1, `[row]` or `[row, target]`.
        names: The targets' names. By default they are numbered.
        seed: Fixes how the rows are split.

    Returns:
        The table that `probe_parameters` describes, with AUROC in place of R².

    Example:
        >>> points, along = ms.signals.shape("line")
        >>> probe_components({"only": points}, along > 0.5).score.round(1).tolist()
        [1.0, 1.0]
    """
    targets, domain = _checked_targets(present, None)
    return _by_layer(layers, targets, domain, names, metric=auroc, seed=seed)


def r2(predictions: Data, targets: Data, domain: Domain | None = None) -> Array:
    """The share of each target's variance that the predictions explain.

    Args:
        predictions: `[row]` or `[row, target]`.
        targets: The true values, of the same shape. Rows where a target is NaN are left out.
        domain: Says which targets lie on circles. There, errors go the short way round, and the
            variance is taken about the circular mean.

    Returns:
        `[target]`. It is NaN for a target that does not vary.

    Example:
        >>> r2([1, 2, 4], [1, 2, 3])
        array([0.5])
    """
    predictions = as_rows(predictions, "predictions")
    targets, domain = _checked_targets(targets, domain, rows=len(predictions))
    scores = []
    for predicted, true, period in zip(predictions.T, targets.T, domain.periods, strict=True):
        known = ~np.isnan(true)
        scores.append(_r2_of_one(predicted[known], true[known], period))
    return np.array(scores)


def auroc(predictions: Data, present: Data) -> Array:
    """The chance that a row where a target is present outranks a row where it is not.

    Args:
        predictions: `[row]` or `[row, target]`. Higher means more likely to be present.
        present: Booleans, or 0 and 1, of the same shape.

    Returns:
        `[target]`. It is NaN for a target that is present in every row, or in none.

    Example:
        >>> auroc([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1])
        array([0.75])
    """
    # scikit-learn takes a second to load, and most users of this module never need it.
    from sklearn.metrics import roc_auc_score

    predictions = as_rows(predictions, "predictions")
    present = as_rows(present, "present", rows=len(predictions))
    if not np.isin(present, (0, 1)).all():
        raise ValueError("present must hold only 0 and 1, or booleans.")
    scores = []
    for predicted, is_present in zip(predictions.T, present.T == 1, strict=True):
        has_both_kinds = is_present.any() and not is_present.all()
        scores.append(roc_auc_score(is_present, predicted) if has_both_kinds else math.nan)
    return np.array(scores)


def _by_layer(
    layers: Mapping[LayerName, Data],
    targets: Array,
    domain: Domain,
    names: Sequence[str] | None,
    *,
    metric: Callable[[Array, Array], Array],
    seed: int,
) -> pd.DataFrame:
    row_count, target_count = targets.shape
    labels: list[Hashable] = list(range(target_count) if names is None else names)
    if len(labels) != target_count or len(set(labels)) != target_count:
        raise ValueError(f"{target_count} targets need as many distinct names, not {labels}.")
    if not layers:
        raise ValueError("There are no layers to probe.")

    shuffled = np.random.default_rng(seed).permutation(row_count)
    fitting, choosing, scoring = np.split(shuffled, [row_count // 2, 3 * row_count // 4])
    tables = []
    for layer, given in layers.items():
        features = as_rows(given, f"layer {layer}", rows=row_count)
        probe = Probe.fit(features[fitting], targets[fitting], domain)
        table = pd.DataFrame(index=pd.Index(labels, name="target", dtype=object))
        table["selection"] = metric(probe.predict(features[choosing]), targets[choosing])
        table["score"] = metric(probe.predict(features[scoring]), targets[scoring])
        table.loc["macro"] = table.mean()
        tables.append(table.reset_index().assign(layer=layer))

    table = pd.concat(tables, ignore_index=True)[["layer", "target", "selection", "score"]]
    selections = table.groupby("target", sort=False)["selection"]
    return table.assign(chosen=selections.rank(method="first", ascending=False) == 1)


def _ridge(features: Array, targets: Array, penalties: Sequence[float]) -> tuple[Array, Array]:
    """The weight and bias of each column, at its penalty of least leave-one-out error.

    scikit-learn's RidgeCV gives the same answer, but takes about five times as long when there are
    more rows than features, and a sweep fits one of these for every layer and factor.
    """
    feature_mean, target_mean = features.mean(axis=0), targets.mean(axis=0)
    # Rounding error can follow a factor closely, and scale-free penalties would read it.
    if relative_spread(features) <= COLLAPSE:
        return np.zeros((features.shape[1], targets.shape[1])), target_mean
    features, targets = features - feature_mean, targets - target_mean

    # One decomposition serves every penalty.
    directions, eigenvalues = _row_directions(features)
    scaled_penalties = np.asarray(penalties) * eigenvalues.sum() / min(features.shape)
    eigenvalues = eigenvalues[:, None]
    amounts = directions.T @ targets  # [direction, column]
    squared_directions = directions**2

    errors = []
    for penalty in scaled_penalties:
        share_kept = eigenvalues / (eigenvalues + penalty)
        residuals = targets - directions @ (share_kept * amounts)
        leverage = 1 / len(features) + squared_directions @ share_kept
        left_out_residuals = residuals / (1 - leverage)
        errors.append((left_out_residuals**2).sum(axis=0))

    best_penalties = scaled_penalties[np.argmin(errors, axis=0)]
    weight = features.T @ (directions @ (amounts / (eigenvalues + best_penalties)))
    return weight, target_mean - feature_mean @ weight


def _row_directions(centred: Array) -> tuple[Array, Array]:
    """The left singular vectors `[row, direction]`, and their squared singular values."""
    is_wide = len(centred) <= centred.shape[1]
    products = centred @ centred.T if is_wide else centred.T @ centred
    eigenvalues, eigenvectors = np.linalg.eigh(products)
    is_real = eigenvalues > _ROUNDING * eigenvalues[-1]
    eigenvalues, eigenvectors = eigenvalues[is_real], eigenvectors[:, is_real]
    if is_wide:
        return eigenvectors, eigenvalues
    return centred @ eigenvectors / np.sqrt(eigenvalues), eigenvalues


def _r2_of_one(predicted: Array, true: Array, period: float | None) -> float:
    if len(true) == 0 or np.ptp(true) == 0:
        return math.nan
    if period:
        resultant = np.exp(1j * math.tau / period * true).sum()
        centre = np.angle(resultant) * period / math.tau
    else:
        centre = true.mean()

    def squared_error(guesses: Array) -> float:
        start, end = torch.from_numpy(guesses[:, None]), torch.from_numpy(true[:, None])
        return float(Domain((period,)).distance(start, end).square().sum())

    variation = squared_error(np.full_like(true, centre))
    return 1 - squared_error(predicted) / variation if variation else math.nan


def _columns_known_on_the_same_rows(targets: Array) -> list[list[int]]:
    """Groups of columns that can share one decomposition of the features."""
    groups: dict[bytes, list[int]] = {}
    for column, is_unknown in enumerate(np.isnan(targets).T):
        groups.setdefault(is_unknown.tobytes(), []).append(column)
    return list(groups.values())


def _checked_targets(
    targets: Data, domain: Domain | None, rows: int | None = None
) -> tuple[Array, Domain]:
    targets = as_rows(targets, "targets", rows=rows, nan=True)
    count = targets.shape[1]
    if domain is None:
        return targets, Domain((None,) * count)
    if domain.ndim != count:
        raise ValueError(f"There are {count} targets, but the domain has {domain.ndim} axes.")
    return targets, domain
