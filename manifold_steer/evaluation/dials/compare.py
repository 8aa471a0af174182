"""A dial against the chord, a steering vector, asking in the prompt, and no steering."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from manifold_steer import limits
from manifold_steer.concepts.texts import Text
from manifold_steer.evaluation.dials.asking import asking_row
from manifold_steer.evaluation.dials.bench import Bench
from manifold_steer.evaluation.dials.comparison import DialComparison
from manifold_steer.evaluation.dials.crosstalk import Crosstalk, crosstalk
from manifold_steer.evaluation.dials.scores import Reference, Row
from manifold_steer.evaluation.dials.vector import vector_row
from manifold_steer.manifolds.binding import Binding, bind
from manifold_steer.manifolds.dials.judges import JudgeSource, make_judge
from manifold_steer.manifolds.dials.offsets import straightened
from manifold_steer.manifolds.dials.prompts import as_prompts, listed_prompts, scoring_prompts
from manifold_steer.manifolds.dials.sampling import sampling_options
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.running.adapter import Model
from manifold_steer.running.registry import wrap

_SAMPLES = 4
_NEW_TOKENS = 24


def _manifold_row(bench: Bench) -> Row:
    manifold = bench.binding.manifold
    return bench.steered("the dial", manifold.offset_spline.extended(manifold.space.coordinates))


def _linear_row(bench: Bench) -> Row:
    manifold = bench.binding.manifold
    offsets = straightened(manifold, manifold.space.coordinates)
    return bench.steered("the chord through the dial's own offsets, at the same layers", offsets)


_ROWS: dict[str, Callable[[Bench], Row]] = {
    "manifold": _manifold_row,
    "linear": _linear_row,
    "vector": vector_row,
    "prompt": asking_row,
    "unsteered": Bench.unsteered,
}


def compare_dials(
    model: Model,
    manifold: Manifold | Sequence[Manifold],
    inputs: Any,
    *,
    paths: Any,
    judge: JudgeSource | Sequence[JudgeSource] | None,
    samples: int | None,
    generation: Mapping[str, Any] | None,
    seed: int,
) -> DialComparison | Crosstalk:
    """`compare` for one manifold of texts, or for two."""
    adapter = wrap(model)

    def bench(each: Manifold, its_judge: Any) -> Bench:
        binding = bind(adapter, each)
        return _bench(
            binding, inputs, judge=its_judge, samples=samples, generation=generation, seed=seed
        )

    if isinstance(manifold, Manifold):
        return _compare_rows(bench(manifold, judge), paths, judge)
    if len(manifold) != 2 or not all(isinstance(each, Manifold) for each in manifold):
        raise ValueError("compare takes one manifold, or a list of two manifolds of texts.")
    judges = [None, None] if judge is None else judge
    if not isinstance(judges, list | tuple) or len(judges) != 2 or paths is not None:
        raise ValueError("Two manifolds take no paths, and a list of two judges or none.")
    return crosstalk([bench(*pair) for pair in zip(manifold, judges, strict=True)])


def _compare_rows(bench: Bench, paths: Any, judge: object) -> DialComparison:
    """The unsteered row is always among them, since fluency is measured against it."""
    manifold = bench.binding.manifold
    if paths is None:
        names = [x for x in _ROWS if not (x == "linear" and manifold.space.categorical)]
    else:
        names = list(paths) if isinstance(paths, list | tuple) else [paths]
    for name in names:
        if name not in _ROWS:
            raise ValueError(
                f"A manifold of texts has no path {name!r}: choose {', '.join(_ROWS)}."
            )
    return DialComparison(
        manifold=manifold,
        model=bench.binding.adapter.name,
        judge=_name_of(judge),
        rows={name: _ROWS[name](bench) for name in dict.fromkeys([*names, "unsteered"])},
        reference=bench.reference,
        prompts=list(bench.prompts),
        seed=bench.seed,
    )


def _bench(
    binding: Binding,
    inputs: Text | Sequence[Text] | None,
    *,
    judge: JudgeSource | None,
    samples: int | None,
    generation: Mapping[str, Any] | None,
    seed: int,
) -> Bench:
    """Check the arguments of `compare`, fill in their defaults, and judge the real texts."""
    manifold = binding.manifold
    if manifold.dial is None:
        raise ValueError(f"{manifold.name!r} is not a manifold of texts. Compare it by itself.")
    binding.verify_tokens()
    chat = manifold.dial.chat
    prompts = scoring_prompts(chat) if inputs is None else as_prompts(listed_prompts(inputs), chat)
    samples = limits.count("samples", _SAMPLES if samples is None else samples, 1)
    options = sampling_options(generation or {}, _NEW_TOKENS)
    scorer = make_judge("default" if judge is None else judge, manifold, binding.adapter.language())
    return Bench(
        binding=binding,
        prompts=prompts,
        samples=samples,
        judge=scorer,
        reference=Reference.of(manifold, scorer),
        options=options,
        seed=seed,
    )


def _name_of(judge: object) -> str:
    if judge is None or isinstance(judge, str):
        return "a sentence encoder fitted on the concept's texts"
    model_name = getattr(getattr(judge, "model", None), "name_or_path", None)
    return model_name or getattr(judge, "__name__", type(judge).__name__)
