"""The manifold against the straight line and other baselines, on inputs that the fit never saw."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from manifold_steer import limits
from manifold_steer.concepts.sampling import sample_across_groups, template_groups
from manifold_steer.concepts.values import Position
from manifold_steer.devices import cpu_by_default
from manifold_steer.evaluation import metrics
from manifold_steer.evaluation.arrivals import landings
from manifold_steer.evaluation.baselines import BASELINES
from manifold_steer.evaluation.baselines.unsteered import Unsteered
from manifold_steer.evaluation.changes import Changes
from manifold_steer.evaluation.comparison import Comparison
from manifold_steer.evaluation.dials.compare import compare_dials
from manifold_steer.evaluation.dials.comparison import DialComparison
from manifold_steer.evaluation.dials.crosstalk import Crosstalk
from manifold_steer.evaluation.pairs import Pairs, ends
from manifold_steer.manifolds.binding import Binding, bind
from manifold_steer.manifolds.dials.judges import JudgeSource
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.paths import PATHS, Path, Route, Trip, find_path
from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.manifolds.writes import PINNING, Write, chosen_write
from manifold_steer.running.adapter import Inputs, Model
from manifold_steer.running.readout import Outputs, Readout

# If the model cannot do the task, no amount of steering changes the verdict.
_BRIEF_PAIRS, _BRIEF_INPUTS = 6, 4


@cpu_by_default
@torch.inference_mode(False)  # a path may need gradients
def compare(
    model: Model,
    manifold: Manifold | Sequence[Manifold],
    inputs: Inputs | None = None,
    *,
    paths: Sequence[str | Path] | str | Path | None = None,
    pairs: Pairs | None = None,
    waypoints: int | None = None,
    write: Write | None = None,
    seed: int = 0,
    prompts: int | None = None,
    axis: int | str | None = None,
    position: Position = None,
    judge: JudgeSource | Sequence[JudgeSource] | None = None,
    samples: int | None = None,
    generation: Mapping[str, Any] | None = None,
) -> Comparison | DialComparison | Crosstalk:
    """Score the manifold against the straight line and other baselines. It never refits.

    If the fit found that the model cannot do the task, the defaults are 6 pairs and 4 inputs.

    A manifold of texts is scored by generating and judging. Its `inputs` are prompts, and its
    `paths` are "manifold", "linear", "vector", "prompt" and "unsteered". For a list of two such
    manifolds, the result is how much each disturbs the other.

    Args:
        model: the one that the manifold was fitted on, in any form that `fit` takes.
        manifold: from `fit` or `load`.
        inputs: ones that the fit never saw. By default some of the manifold's held-out ones.
        paths: the rows. Each is a `Path`, a name that `steer` takes, or "norm-matched",
            "paper-linear", "shuffled", "probe", "jacobian", "off-manifold", "unsteered" or, on a
            forecaster, "pooled". By default the manifold, and the baselines that suit the model.
        pairs: how many pairs of values to steer between, or a list of (start, end). By default
            21, and 6 on a forecaster.
        waypoints: on each path. By default 50, and 9 on a forecaster.
        write: as in `steer`.
        seed: chooses the inputs, the pairs and the shuffles.
        prompts: how many held-out inputs to use. By default 16, and 4 on a forecaster.
        axis: on a surface, sample only pairs that move along this one.
        position: the tokens to write at, as `fit` spells them. By default the fitted ones.
        judge: for a manifold of texts, as in `generate`, or a list with one for each of two
            manifolds. By default a sentence encoder that is fitted on the concept's own texts.
        samples: for a manifold of texts, how many to write for each prompt and value. By default 4.
        generation: for a manifold of texts, options for the model's `generate`.

    Returns:
        The findings and their verdict, a table of scores with their intervals, and a page to save.

    Example:
        >>> result = ms.compare("gpt2", months, pairs=6)
        >>> print(result.verdict)
        >>> result.save("months.html")
    """
    if isinstance(manifold, Sequence) or getattr(manifold, "dial", None):
        unused = {"pairs": pairs, "waypoints": waypoints, "write": write, "prompts": prompts}
        _refuse(unused | {"axis": axis, "position": position}, "is not for a manifold of texts")
        return compare_dials(
            model,
            manifold,
            inputs,
            paths=paths,
            judge=judge,
            samples=samples,
            generation=generation,
            seed=seed,
        )
    for_texts = {"judge": judge, "samples": samples, "generation": generation}
    _refuse(for_texts, "is for a manifold of texts")
    binding = bind(model, manifold, position)
    effort = binding.readout.effort
    if not manifold.task.is_done:
        effort = replace(effort, pairs=_BRIEF_PAIRS, inputs=_BRIEF_INPUTS)
    rows = _rows(paths, binding.readout)
    listed, groups = _inputs(binding, inputs, effort.inputs if prompts is None else prompts, seed)
    pairs = effort.pairs if pairs is None else pairs
    start, end = ends(manifold.space, pairs, manifold.space.axis(axis), seed)
    write = chosen_write(write, binding.parts)
    runner = binding.runner(listed, costly_measures=True)
    trip = Trip(
        manifold=manifold,
        parts=binding.parts,
        runner=runner,
        start=start,
        end=end,
        waypoints=effort.waypoints if waypoints is None else waypoints,
        write=write,
        own=None if write in PINNING else manifold.coordinates_of(runner.activations),
        seed=seed,
    )
    routes = [path.route(trip) for path in rows.values()]
    drop = [] if runner.readout.keeps_outputs else ["outputs"]
    # The findings need the unsteered outputs, whether or not the table shows them.
    *results, unsteered = trip.follow([*routes, Unsteered().route(trip)], drop=drop)
    changes = Changes(trip) if runner.readout.tracks_changes else None

    scores, examples = {}, {}
    for (name, path), route, outputs in zip(rows.items(), routes, results, strict=True):
        scores[name] = metrics.scores(manifold, outputs, route.coordinates)
        if changes:
            scores[name] |= changes.scores(route, outputs)
        examples[name] = _longest_pair(trip, path, route, outputs)
    return Comparison(
        manifold=manifold,
        model=binding.adapter.name,
        paths=rows,
        scores=scores,
        examples=examples,
        inputs=listed,
        groups=groups,
        pairs=torch.stack([start, end], dim=1),
        seed=seed,
        unsteered=metrics.unsteered_scores(manifold, unsteered, trip.coordinates),
        landings=landings(trip),
    )


def _refuse(options: Mapping[str, object], reason: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name}= {reason}.")


def _rows(paths: Sequence[str | Path] | str | Path | None, readout: Readout) -> dict[str, Path]:
    """Each path under the name of its row. Different paths of one name are numbered."""
    if paths is None:
        paths = ["manifold", *readout.baselines]
    elif isinstance(paths, str | Path):
        paths = [paths]
    if not paths:
        raise ValueError("There are no paths to compare.")
    known = [*PATHS, *BASELINES, *(x for x in readout.baselines if isinstance(x, Path))]
    rows: dict[str, Path] = {}
    uses: Counter[str] = Counter()
    for path in (find_path(path, known) for path in paths):
        if not any(path is other for other in rows.values()):
            uses[path.name] += 1
            rows[path.name if uses[path.name] == 1 else f"{path.name} {uses[path.name]}"] = path
    return rows


def _inputs(
    binding: Binding, inputs: Inputs | None, count: int, seed: int
) -> tuple[list[Any], list[int]]:
    """The inputs to score, and the template of each."""
    manifold = binding.manifold
    if inputs is not None:
        listed = binding.adapter.split(inputs)
        return listed, template_groups(listed, manifold.task.answers)
    if not manifold.held_out:
        raise ValueError(
            "This manifold carries no held-out inputs. Pass inputs= that the fit never saw, "
            "or give the concept held_out= examples."
        )
    chosen = sample_across_groups(manifold.held_out_groups, limits.count("prompts", count, 1), seed)
    listed = [manifold.held_out[index][0] for index in chosen]
    return listed, [manifold.held_out_groups[index] for index in chosen]


def _longest_pair(trip: Trip, path: Path, route: Route, outputs: Outputs) -> Trajectory:
    """The pair that the page shows. It is chosen by its length, and never by its result."""
    pair = int(trip.manifold.space.steps_between(trip.start, trip.end).argmax())
    route = replace(
        route, points=route.points[[pair]], coordinates=route.coordinates[[pair]], intervention=None
    )
    return Trajectory.of(
        trip, path, route, {name: x[:, pair].clone() for name, x in outputs.items()}
    )
