"""Writing text at chosen values of a concept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.texts import Text
from manifold_steer.devices import cpu_by_default
from manifold_steer.manifolds.binding import Binding, bind
from manifold_steer.manifolds.dials import offsets
from manifold_steer.manifolds.dials.judges import JudgeSource, make_judge
from manifold_steer.manifolds.dials.prompts import as_prompts, last_words, listed_prompts
from manifold_steer.manifolds.dials.sampling import sampling_options, write_samples
from manifold_steer.manifolds.manifold import Manifold, Place
from manifold_steer.manifolds.paths import Path, PathName, find_path
from manifold_steer.manifolds.steering import intervention_to
from manifold_steer.running.adapter import Model
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.registry import wrap

if TYPE_CHECKING:
    import pandas as pd

_MAX_TEXTS = 1_000_000


@cpu_by_default
def generate(
    model: Model,
    manifold: Manifold | Sequence[Manifold],
    prompts: Text | Sequence[Text],
    to: Place | Sequence[Place],
    samples: int = 1,
    path: PathName | Path = "manifold",
    judge: JudgeSource | None = None,
    *,
    start: Place | None = None,
    strength: float = 1.0,
    chat: bool | None = None,
    seed: int = 0,
    **options: Any,
) -> "pd.DataFrame":
    """Write texts from each prompt at each of some values, all in batches.

    Args:
        model: the language model that the manifold was fitted on, in any form that `fit` takes.
        manifold: from `fit` or `load`, or a list of several to write at once.
        prompts: texts to continue or, for a chat model, a user's messages or whole chats.
        to: a value or coordinate, or a list of them. For several manifolds, each target is a
            tuple with a value for each, as in `[(1, "sad"), (5, "calm")]`.
        samples: how many texts to write for each prompt and target.
        path: "manifold", or "linear" for the straight line that a steering vector would take.
            With `start`, also "polyline" or a `Path`.
        judge: fills the column `judged`. It is a function from a list of texts to a number or
            value for each, a text-classification pipeline, or "default" for a small sentence
            encoder that is fitted on the concept's own texts.
        start: where each text begins. It then moves along the path, and reaches `to` at its last
            token. This needs one manifold of texts.
        strength: multiplies the write. 0 gives unsteered text.
        chat: whether a string is a user's message, to which the chat template is applied. By
            default it is as in the fit of a concept of texts, and False for any other.
        seed: of the sampling. The global random state is left as it was.
        **options: go to the model's own `generate`. By default it samples 40 new tokens, with
            `top_k=50` and `top_p=0.9`.

    Returns:
        A DataFrame with a row for each text: `prompt`, `to`, `text` (the new part alone),
        `judged` (None without a judge), and `perplexity` under the unsteered model.

    Example:
        >>> stars = ms.fit("gpt2", ms.concepts.sentiment())
        >>> ms.generate("gpt2", stars, ["The hotel was"], to=[1, 2, 3, 4, 5])
    """
    import pandas as pd

    manifolds = list(manifold) if isinstance(manifold, Sequence) else [manifold]
    if not manifolds:
        raise ValueError("The list of manifolds is empty.")
    adapter = wrap(model)
    bindings = [bind(adapter, each) for each in manifolds]
    for binding in bindings:
        binding.verify_tokens()
    language = bindings[0].adapter.language()
    if chat is None:
        chat = any(each.dial.chat for each in manifolds if each.dial)
    asked = as_prompts(listed_prompts(prompts), chat)
    targets = _targets(manifolds, to, several=isinstance(manifold, Sequence))
    samples = limits.count("samples", samples, 1)
    limits.count("The number of texts", len(asked) * len(targets.shown) * samples, 1, _MAX_TEXTS)
    options = sampling_options(options)
    scorer = None if judge is None else make_judge(judge, manifolds[0], language)

    if start is None:
        intervention = _at_targets(bindings, targets, path, strength)
    else:
        intervention = _moving(bindings, start, targets, path, strength, options)
    rows = torch.cartesian_prod(*map(torch.arange, (len(asked), len(targets.shown), samples)))
    prompt_rows, target_rows, _ = rows.T.tolist()
    written = write_samples(
        language,
        [asked[row] for row in prompt_rows],
        intervention.part(target_rows),
        options=options,
        seed=seed,
    )
    return pd.DataFrame(
        {
            "prompt": [last_words(asked[row]) for row in prompt_rows],
            "to": [targets.shown[row] for row in target_rows],
            "text": written.texts,
            "judged": scorer(written.whole_texts).shown if scorer else None,
            "perplexity": (written.losses / written.lengths).exp().tolist(),
        }
    )


@dataclass(frozen=True)
class _Targets:
    shown: list[Any]  # as the user gave them
    coordinates: list[Tensor]  # for each manifold, [target, axis]


def _targets(manifolds: Sequence[Manifold], to: Any, several: bool) -> _Targets:
    if isinstance(to, range):
        to = list(to)
    elif hasattr(to, "tolist"):
        to = to.tolist()
    if isinstance(to, list) and not to:
        raise ValueError("`to` is empty. Give a value, or a list of them.")
    if not several:
        coordinates = manifolds[0].targets(to)
        is_listed = isinstance(to, list) and len(to) == len(coordinates)
        return _Targets(to if is_listed else [to], [coordinates])

    listed = to if isinstance(to, list) and isinstance(to[0], tuple | list) else [to]
    for target in listed:
        if not isinstance(target, tuple | list) or len(target) != len(manifolds):
            raise ValueError(
                f"For {len(manifolds)} manifolds, a target is a tuple with a value for each, "
                f"not {target!r}."
            )
    by_manifold = [
        torch.cat([each.targets(target[index]) for target in listed])
        for index, each in enumerate(manifolds)
    ]
    return _Targets([tuple(target) for target in listed], by_manifold)


def _at_targets(
    bindings: Sequence[Binding], targets: _Targets, path: PathName | Path, strength: float
) -> Intervention:
    """The edits, with a row for each target, that hold a text at its target throughout."""
    name = find_path(path).name
    if name == "manifold":
        return intervention_to(bindings, targets.coordinates, strength=strength)
    if name != "linear" or any(binding.manifold.dial is None for binding in bindings):
        raise ValueError(
            f'The {name} path needs a manifold of texts and, unless it is "linear", a `start`. '
            "For any other manifold, `ms.steer` follows a path."
        )
    total = Intervention()
    for binding, coordinates in zip(bindings, targets.coordinates, strict=True):
        straight = offsets.straightened(binding.manifold, coordinates)
        total += offsets.adding(binding.parts, limits.finite("strength", strength) * straight)
    return total


def _moving(
    bindings: Sequence[Binding],
    start: Place,
    targets: _Targets,
    path: PathName | Path,
    strength: float,
    options: Mapping[str, Any],
) -> Intervention:
    """The edits, with a row for each target, that take a text there from `start`."""
    manifold = bindings[0].manifold
    if len(bindings) > 1 or manifold.dial is None:
        raise ValueError("A text moves from a `start` along one manifold of texts.")
    if options.get("use_cache") is False:
        raise ValueError("A moving text needs the cache, which keeps each token as it was written.")
    (ends,) = targets.coordinates
    starts = manifold.targets(start)
    if len(starts) not in (1, len(ends)):
        raise ValueError(f"There are {len(starts)} starts and {len(ends)} targets.")
    waypoints = max(2, min(options["max_new_tokens"], limits.WAYPOINTS))
    steps, basis = offsets.along(manifold, path, starts.expand_as(ends), ends, waypoints)
    tokens = torch.linspace(0, waypoints - 1, options["max_new_tokens"]).round().long()
    steps = limits.finite("strength", strength) * steps[:, tokens]
    return offsets.adding_by_step(bindings[0].parts, steps, basis)
