"""The public calls. `model` is a name or folder, any backend's model, or what `wrap` gives."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from torch import Tensor

from manifold_steer.concepts.concept import Concept, Position
from manifold_steer.geometry.domain import Direction
from manifold_steer.manifolds import steer as _steer
from manifold_steer.manifolds import steering as context
from manifold_steer.manifolds import tune as _tune
from manifold_steer.manifolds.fitting import Fitting
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.pullback import Pullback
from manifold_steer.manifolds.steer import Trajectory
from manifold_steer.running import features as _features
from manifold_steer.running.adapter import Adapter, Layer
from manifold_steer.running.registry import adapt

if TYPE_CHECKING:  # these import pandas, which steering alone does not need
    from manifold_steer.evaluation.comparison import Comparison
    from manifold_steer.forecasting.instrument import Factors
    from manifold_steer.forecasting.move import Move
    from manifold_steer.forecasting.survey import Survey
    from manifold_steer.manifolds.scan import Scan


def wrap(
    model: Any,
    tokenizer: Any = None,
    remote: bool = False,
    layers: str | None = None,
    *,
    readout: Callable[[Any], Any] | None = None,
    device: str | None = None,
    **options: Any,
) -> Adapter:
    """Say what cannot be inferred about a model.

    Args:
        remote: run on NDIF.
        layers: the path of the block list, such as "encoder.layers".
        readout: from the module's output to its behavior, `[batch, ...]`.
        device: for a model given by name; by default the GPU if there is one.
        options: a backend's own, such as a forecaster's `horizon`.
    """
    if isinstance(tokenizer, str):
        raise TypeError(f"Pass the tokenizer itself: AutoTokenizer.from_pretrained({tokenizer!r}).")
    return adapt(
        model,
        tokenizer=tokenizer,
        remote=remote,
        layers=layers,
        readout=readout,
        device=device,
        **options,
    )


def features(model: Any, inputs: Any, layers: Sequence[Layer] | None = None) -> dict[Layer, Tensor]:
    """Each layer's `[input, width]`, from one pass. By default every site, "embed" included.

    It is the mean over a forecaster's valid tokens, or over all of a plain module's. Of a language
    model it is the last token.
    """
    return _features.features(adapt(model), inputs, layers)


def fit(
    model: Any,
    concept: Concept,
    layer: Layer | None = None,
    rank: int = 64,
    *,
    position: Position = None,
    bins: int | Sequence[int] | None = None,
    smoothing: float | None = None,
    angles: bool = False,
) -> Manifold:
    """Fit a concept's manifold on every example that is not held out.

    Args:
        layer: the output of this block, counted from 0, or a site's name. None runs `scan`.
        rank: the most principal components to keep.
        position: a token's index, or "marked" for the word in [[double brackets]]. By default a
            language model's last token, and all tokens of any other model.
        bins: for continuous labels, along each axis. By default only over 1,024 labels are binned.
        smoothing: the spline's penalty. By default none for discrete values, and chosen by
            generalised cross-validation for continuous ones.
        angles: place a circle's values at their angles in the first two components, as the paper.
    """
    fitting = Fitting(
        adapt(model),
        concept,
        rank,
        position=position,
        bins=bins,
        smoothing=smoothing,
        angles=angles,
    )
    if layer is not None:
        return fitting.fit(layer)
    from manifold_steer.manifolds import scan

    return scan.scan(fitting, None, 0).manifold


def scan(
    model: Any,
    concept: Concept,
    *,
    layers: Sequence[Layer] | None = None,
    seed: int = 0,
    **options: Any,
) -> "Scan":
    """Where a concept is readable and where it is steerable. Further options are `fit`'s."""
    from manifold_steer.manifolds import scan

    return scan.scan(Fitting(adapt(model), concept, **options), layers, seed)


def sweep(
    model: Any,
    factors: "Factors" = ("phase", "frequency", "slope", "sine_amplitude", "spike_time_frac"),
    *,
    steer: bool = True,
    **options: Any,
) -> "Survey":
    """Score the geometry and a linear probe of each factor, at each layer of a time-series model.

    Args:
        factors: "phase", "frequency", "slope" or "torus", which suit forecasts; a parameter of
            `signals`, or two joined by "+"; or a `Sweep`. A dict gives them names.
        steer: also `scan` and steer each factor that can be read from the model's forecast.
        options: `layers`; the `length`, `steps` and `noise` of sweeps given by name; the `samples`
            for each probe; `collapse_below`, as in `score`; and `seed`.
    """
    from manifold_steer.forecasting.instrument import Instrument
    from manifold_steer.forecasting.survey import survey

    instrument = Instrument(factors, **options)  # first, so that a bad name loads no model
    return survey(adapt(model), instrument, steer)


def steer(
    model: Any,
    manifold: Manifold,
    inputs: Any,
    start: Any,
    end: Any,
    path: str | Pullback = "manifold",
    write: str = "subspace",
    waypoints: int = 50,
    *,
    position: Position = None,
    direction: Direction = "shortest",
    axis: int | str | None = None,
    coordinates: Any = None,
    targets: Tensor | None = None,
) -> Trajectory:
    """Write each waypoint of a path into each input, and read what the model gives.

    Args:
        start, end: a value or a coordinate, or a list with one for each input. A start of None is
            each input's own place.
        path: "manifold", "linear", "polyline", "geodesic" or "pullback".
        write: "subspace", "full" or "shift".
        position: the token to write at; by default the one that the manifold was fitted at.
        direction: round a circle: "shortest", "increasing" or "decreasing".
        axis: on a surface, move only this one. Each input keeps its own place on the others.
        coordinates: the inputs' own places. By default they are located on the manifold.
        targets: outputs `[target, output]` for the pullback to follow.
    """
    return _steer.steer(
        *_paired(model, manifold),
        inputs,
        start,
        end,
        path,
        write,
        waypoints,
        position,
        direction,
        axis,
        coordinates,
        targets,
    )


def steering(
    model: Any,
    manifold: Manifold,
    to: Any,
    *,
    write: str | None = None,
    positions: Any = None,
    axis: int | str | None = None,
) -> AbstractContextManager[None]:
    """A context in which the model's own calls, `generate` included, are steered.

    Args:
        to: a value or a coordinate, or a list with one for each row of the batch.
        write: by default "subspace", or "shift" when writing at every token.
        positions: by default where the manifold was fitted, which is each prompt's last token.
            Else an index among a prompt's real tokens, a list of them, a word as "[[May]]",
            "generated" for the prompt's last token and every later one, or "all".
        axis: on a surface, move only this one.
    """
    return context.steering(*_paired(model, manifold), to, write, positions, axis)


def move(
    model: Any,
    manifold: Manifold,
    series: Any,
    to: Any = None,
    *,
    by: Any = None,
    write: str = "subspace",
    waypoints: int = 13,
    axis: int | str | None = None,
) -> "Move":
    """Locate one series on a forecaster's manifold, move it, and keep both forecasts.

    Args:
        series: numbers, with NaN for gaps. Its last samples are used, as many as were fitted.
        to, by: the target, or how far it lies from the series' own place.
    """
    from manifold_steer.forecasting import move

    return move.move(*_paired(model, manifold), series, to, by, write, waypoints, axis)


def compare(
    model: Any,
    manifold: Manifold,
    inputs: Any = None,
    *,
    paths: Sequence[str | Pullback] | Pullback | None = None,
    pairs: int | Sequence[tuple[Any, Any]] | None = None,
    waypoints: int | None = None,
    write: str = "subspace",
    seed: int = 0,
    prompts: int | None = None,
    axis: int | str | None = None,
    position: Position = None,
) -> "Comparison":
    """Score the manifold against the straight line and other baselines. It never refits.

    Args:
        inputs: ones that the fit never saw; by default `prompts` of the manifold's held-out ones.
        paths: any of `steer`'s, and "norm-matched", "paper-linear", "shuffled", "probe",
            "jacobian", "off-manifold", "unsteered" and, on a forecaster, "pooled".
        pairs: how many pairs of values to sample, or a list of (start, end).
        waypoints, prompts: by default 21 pairs, 50 and 16; on a forecaster 6 pairs, 9 and 4.
        axis: on a surface, sample only pairs that move along this one.
    """
    from manifold_steer.evaluation import compare

    adapter, manifold = _paired(model, manifold)
    return compare.compare(
        adapter,
        manifold,
        inputs,
        paths,
        adapter.effort[0] if pairs is None else pairs,
        adapter.effort[1] if waypoints is None else waypoints,
        write,
        seed,
        adapter.effort[2] if prompts is None else prompts,
        axis,
        position,
    )


def tune(
    model: Any,
    manifold: Manifold,
    inputs: Any,
    *,
    penalties: Sequence[float] = (0.3, 0.1, 0.03),
    steps: int = 50,
    seed: int = 0,
) -> Manifold:
    """Adjust a manifold so that the outputs along it follow its behavior manifold.

    The result is never worse than the given one on a quarter of the templates, kept aside.

    Args:
        inputs: prompts of several templates, or a concept. Held-out inputs are never used.
        penalties: on the squared move from the spline, tried from the largest while they help.
        steps: of Adam, for each penalty.
    """
    return _tune.tune(*_paired(model, manifold), inputs, penalties, steps, seed)


def _paired(model: Any, manifold: Manifold) -> tuple[Adapter, Manifold]:
    if not isinstance(manifold, Manifold):
        raise TypeError(f"Expected a Manifold from ms.fit or ms.load, not {manifold!r:.60}.")
    adapter, origin = adapt(model), manifold.provenance
    return adapter.suited(origin.facts, origin.example) if origin else adapter, manifold
