"""Every layer side by side: where a concept can be read, and where it can be steered."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
from torch import Tensor

from manifold_steer.concepts.concept import Concept
from manifold_steer.concepts.sampling import groups_to_hold_out, sample_across_groups
from manifold_steer.concepts.values import Position, Value
from manifold_steer.devices import cpu_by_default
from manifold_steer.geometry.subspace import NoVariance
from manifold_steer.manifolds import writes
from manifold_steer.manifolds.fitting import FitOptions, Fitting
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.position_scores import on_track, skill
from manifold_steer.manifolds.writes import Destination
from manifold_steer.progress import progress
from manifold_steer.results import Result
from manifold_steer.running.adapter import Model
from manifold_steer.running.capturing import capture
from manifold_steer.running.registry import wrap
from manifold_steer.running.runner import Runner
from manifold_steer.running.site import Layer, Site

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_KEPT_NUMBERS = 96_000_000  # of the activations, over all examples and sites: 0.77 GB
_FEW_ACTIVATIONS = 8_192  # so many fit at any usual width, which spares a pass to find it
_LOCATED_EXAMPLES = 128
_STEERED_EXAMPLES = 8
_TARGETS = 24  # the most values that each of those is steered to
_PRESENT = 0.5  # a concept is there once half of a blind guess's error is gone
_AS_GOOD = 0.05  # a layer that steers within this of the best is about as good


@cpu_by_default
@dataclass(frozen=True, eq=False, repr=False)
class Scan(Result):
    """What `scan` found.

    Attributes:
        table: a row for each layer. "readability" is the share of a blind guess's error that
            locating an example on the manifold removes. "steerability" is the same for the
            output, when the manifold is written. "on_track" is the share of those outputs within
            one step of the command. "verdict" is "writable", "readable only" or "absent".
        layer: the earliest that steers about as well as the best. A later write may do no more
            than set the output.
        name, model: of the concept and the model.
        fitted: the manifold at that layer; None if nothing there changes with the concept.
    """

    table: pd.DataFrame
    layer: Layer
    name: str
    model: str
    fitted: Manifold | None

    @property
    def manifold(self) -> Manifold:
        """The manifold at the chosen layer, fitted on all of the examples."""
        if self.fitted is None:
            raise NoVariance(f"Every example of {self.name} gives the same activation.")
        return self.fitted

    @property
    def verdict(self) -> str:
        """One sentence."""
        name, row = self.name, self.table.loc[self.layer]
        if self.fitted is None:
            return f"{self.model} does not hold {name}: every example gives the same activation."
        if row["verdict"] != "writable":
            return f"No layer of {self.model} steers {name} well; layer {self.layer} comes closest."
        return (
            f"Layer {self.layer} is the earliest of {self.model} that steers {name} about as well "
            f"as the best (on-track share {row['on_track']:.2f})."
        )

    def plot(self) -> "Figure":
        """Draw readability and steerability by layer, with a ring round the chosen one.

        Returns:
            A plotly figure.

        Example:
            >>> found.plot().show()
        """
        from manifold_steer.report.scan_page import by_layer

        return by_layer(self)

    def to_frame(self) -> pd.DataFrame:
        """List the scores by layer.

        Returns:
            A row for each layer and score: `layer`, its `verdict`, the `score`'s name and its
            `value`.

        Example:
            >>> found.to_frame().query("score == 'steerability'")
        """
        return self.table.reset_index().melt(["layer", "verdict"], var_name="score")

    def _summary(self) -> list[str | pd.DataFrame]:
        return [self.verdict, self.table]

    def _save(self, path: Path) -> Path:
        from manifold_steer.report.scan_page import save_scan

        return save_scan(self, path)

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.table.to_string(float_format='{:.2f}'.format)}"


@cpu_by_default
def scan(
    model: Model,
    concept: Concept,
    *,
    layers: Layer | Sequence[Layer] | None = None,
    seed: int = 0,
    rank: int = 64,
    position: Position = None,
    bins: int | Sequence[int] | None = None,
    smoothing: float | None = None,
    angles: bool = False,
) -> Scan:
    """Find where a concept can be read, and where it can be steered.

    It fits on most of the templates and judges on the rest, so held-out inputs stay unseen. Of a
    large concept it uses a sample to judge the layers, and all of it for the one that it picks.

    Args:
        model: a name, a folder, any backend's model, or what `wrap` gives.
        concept: the labelled examples.
        layers: those to try, one at a time. By default every block.
        seed: chooses the examples and the targets that judge a layer.
        rank, position, bins, smoothing, angles: as `fit` takes them.

    Returns:
        A table with a row for each layer, the layer to use, and the manifold there.

    Example:
        >>> found = ms.scan("gpt2", ms.concepts.months())
        >>> found.layer
        9
    """
    options = FitOptions(
        rank=rank, position=position, bins=bins, smoothing=smoothing, angles=angles
    )
    return scan_layers(Fitting(wrap(model), concept, options), layers, seed)


class _Scores(NamedTuple):
    readability: float = 0.0
    steerability: float = 0.0
    on_track: float = 0.0

    @property
    def verdict(self) -> str:
        if self.steerability >= _PRESENT:
            return "writable"
        return "readable only" if self.readability >= _PRESENT else "absent"


def fit_at_best_layer(fitting: Fitting) -> Manifold:
    """The manifold at the layer that a scan picks, or an error if there is none worth picking."""
    found = scan_layers(fitting, needs_task=True)
    manifold, best = found.manifold, found.table["steerability"].max()
    if best < _PRESENT:
        raise ValueError(
            f"{found.verdict} The best steerability is {best:.2f}, and a layer needs {_PRESENT}. "
            f"To fit there anyway, pass layer={found.layer!r}."
        )
    return manifold


def scan_layers(
    fitting: Fitting,
    layers: Layer | Sequence[Layer] | None = None,
    seed: int = 0,
    *,
    needs_task: bool = False,
) -> Scan:
    """The scan of a fitting that is set up already. All layers are captured in one pass.

    With `needs_task`, it stops before any steering if the model cannot do the task.
    """
    adapter = fitting.adapter
    if layers is None:
        layers = range(adapter.depth) or adapter.named_layers
    layers = adapter.checked_layers(layers)
    sites = fitting.sites(layers)
    fitted_rows, spare_rows = _split(fitting)
    share = _share_that_fits(fitting, sites)
    if is_sampled := share < 1:
        fitted_rows = _sampled(fitting, fitted_rows, share, seed)
        spare_rows = _sampled(fitting, spare_rows, share, seed)
    candidates = spare_rows or fitted_rows  # there may be too few examples to spare any
    groups = [fitting.concept.groups[row] for row in candidates]
    rows = [candidates[index] for index in sample_across_groups(groups, _LOCATED_EXAMPLES, seed)]
    sets = [fitted_rows, spare_rows] if spare_rows else [fitted_rows]
    statistics, *spare = fitting.collect_each(sites, sets, keep=rows)
    all_statistics = sum(spare, start=statistics)
    if needs_task and (shortfall := fitting.record(all_statistics).shortfall):
        raise ValueError(f"{shortfall} So no layer was chosen. To fit at one anyway, pass layer=.")

    items = [fitting.items[row] for row in rows[:_STEERED_EXAMPLES]]
    scores, steered = {}, adapter.for_layer_by_layer()
    with progress(len(layers), "scanning") as bar:
        for layer in layers:
            try:
                manifold = fitting.solve(statistics, fitting.sites([layer]))
            except NoVariance:
                scores[layer] = _Scores()
            else:
                activations = all_statistics.activations_of(rows, manifold.sites)
                truth = manifold.space.coordinates[fitting.nodes[rows]]
                readability = skill(manifold.space, manifold.coordinates_of(activations), truth)
                runner = Runner.of(steered, items, manifold.sites, fitting.readout)
                scores[layer] = _Scores(readability, *_steered(runner, manifold, seed))
            bar.update()

    table = pd.DataFrame(list(scores.values()), index=pd.Index(scores, name="layer"))
    table["verdict"] = [score.verdict for score in scores.values()]
    best = max(score.steerability for score in scores.values())
    chosen = next(layer for layer in layers if scores[layer].steerability >= best - _AS_GOOD)
    chosen_sites = fitting.sites([chosen])
    if is_sampled:
        del statistics, spare, all_statistics
        all_statistics = fitting.collect(chosen_sites, range(len(fitting.items)))
    try:
        fitted = fitting.solve(all_statistics, chosen_sites)
    except NoVariance:
        fitted = None
    return Scan(table, chosen, fitting.concept.name, adapter.name, fitted)


def _split(fitting: Fitting) -> tuple[list[int], list[int]]:
    """The rows of the examples to fit on, and of those to judge on, from different groups."""
    groups = fitting.concept.groups
    values_by_group: list[set[Value]] = [set() for _ in range(max(groups) + 1)]
    # Every listed value must stay in the fit. A spline bridges continuous labels that are missing.
    if not fitting.space.continuous:
        for group, node in zip(groups, fitting.nodes.tolist(), strict=True):
            values_by_group[group].add(node)
    spare = groups_to_hold_out(values_by_group)
    fitted_rows = [row for row, group in enumerate(groups) if group not in spare]
    return fitted_rows, [row for row, group in enumerate(groups) if group in spare]


def _share_that_fits(fitting: Fitting, sites: Sequence[Site]) -> float:
    """The share of the examples whose activations can be held at all of these sites at once."""
    count = len(fitting.items) * len(sites)
    if count <= _FEW_ACTIVATIONS:
        return 1.0
    site = next(site for site in sites if not site.answer_token)
    (activations,), _ = capture(fitting.adapter, fitting.items[:1], [site])
    return min(1.0, _KEPT_NUMBERS / (count * activations.shape[1]))


def _sampled(fitting: Fitting, rows: list[int], share: float, seed: int) -> list[int]:
    """About this share of the rows, with at least one for each value that they have."""
    nodes = fitting.nodes[rows].tolist()
    count = max(len(set(nodes)), round(share * len(rows)))
    return sorted(rows[index] for index in sample_across_groups(nodes, count, seed))


def _steered(runner: Runner, manifold: Manifold, seed: int) -> tuple[float, float]:
    """How well outputs follow a write of the manifold, and the share of them that are on track."""
    space, parts = manifold.space, manifold.parts()
    targets = manifold.spline.clamp(_some_values(manifold, seed))
    destination = Destination(manifold.spline(targets)[None], targets[None])
    intervention = writes.intervention(parts, writes.chosen_write(None, parts), destination)
    (outputs,) = runner.run([intervention], drop=["outputs"])
    reached = manifold.expressed(outputs)
    return skill(space, reached, targets), float(on_track(space, reached, targets).mean())


def _some_values(manifold: Manifold, seed: int) -> Tensor:
    """Values that were left out are not among them, so they play no part in choosing a layer."""
    fitted = manifold.space.coordinates[manifold.is_fitted]
    one_group = [0] * len(fitted)
    return fitted[sample_across_groups(one_group, _TARGETS, seed)]
