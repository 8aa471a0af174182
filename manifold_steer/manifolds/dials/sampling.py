"""Writing steered samples, and scoring them under the unsteered model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.texts import Text
from manifold_steer.manifolds.dials.prompts import as_judged
from manifold_steer.running import scope
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.language import SAMPLING, Language, followed_by

_NEW_TOKENS = 40
_SET_HERE = {
    "num_return_sequences": "Use samples=.",
    "max_length": "Use max_new_tokens=.",
    "return_dict_in_generate": "Call the model's generate inside ms.steering.",
    "generation_config": "Pass its settings as keywords.",
}


@dataclass(frozen=True)
class Samples:
    """Continuations, each of its own prompt."""

    texts: list[str]  # the new part alone
    whole_texts: list[str]  # as a judge reads them
    losses: Tensor  # [sample]: the unsteered model's, summed over the new tokens
    lengths: Tensor  # [sample]: in tokens


def sampling_options(options: Mapping[str, Any], new_tokens: int = _NEW_TOKENS) -> dict[str, Any]:
    """The user's options for a model's `generate`, checked and with the defaults filled in."""
    for name, remedy in _SET_HERE.items():
        if name in options:
            raise ValueError(f"{name} cannot be set here. {remedy}")
    defaults = SAMPLING if options.get("do_sample", True) else {}
    filled = {**defaults, "max_new_tokens": new_tokens, **options}
    filled["max_new_tokens"] = limits.count("max_new_tokens", filled["max_new_tokens"], 1)
    return filled


def write_samples(
    language: Language,
    prompts: Sequence[Text],
    intervention: Intervention,
    *,
    options: Mapping[str, Any],
    seed: int,
    shown_to_model: Sequence[Text] | None = None,
) -> Samples:
    """One sample for each prompt, under an intervention with a row for each or one for all.

    With `shown_to_model`, the samples continue those texts, and are still scored after `prompts`.
    """
    items = language.encode_prompts(prompts)
    given = items if shown_to_model is None else language.encode_prompts(shown_to_model)
    continuations = language.generate(given, intervention, options, seed)
    pairs = list(zip(items, continuations, strict=True))
    with scope.fresh(), torch.no_grad():
        log_likelihoods = language.log_likelihoods([followed_by(*x) for x in pairs], Intervention())
    texts = [language.decode(item, tokens) for item, tokens in pairs]
    return Samples(
        texts=texts,
        whole_texts=[as_judged(prompt, text) for prompt, text in zip(prompts, texts, strict=True)],
        losses=-log_likelihoods.double(),
        lengths=torch.tensor([len(tokens) for tokens in continuations]),
    )
