"""Which prompts and values can be compared without a word in common.

"Not {x} but {value}" names two values, so the prompts of neighbours share a word, and their
activations are alike whatever the order. Such a word is a cue. A test of the order has to rule
cues out, and only the fit sees the prompts, so the fit works this out.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor

# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
# So does each symbol outside ASCII, such as an emoji.
_WORD = re.compile(r"\d+\.\d+|[^\W\u3040-\u9fff]+|[^\s\x00-\x7f]")

# A word is a cue if one value's prompts use it this much more often, per prompt, than another's.
_LEAST_EXCESS = 0.25


@dataclass(frozen=True, eq=False)
class Cues:
    """The examples with the fewest cues, and sets of values that share none in those examples."""

    kept: Tensor  # [example], boolean
    sets: Tensor  # [value], the number of each value's set


def find_cues(inputs: Sequence[object], nodes: Tensor, values: int, groups: Sequence[int]) -> Cues:
    """Keep the examples that have the fewest shared cues, then part the values that share one.

    Args:
        inputs: text or token ids. Other inputs have no words, and so no cues.
        nodes: `[example]`, the index of each input's value.
        values: how many values there are.
        groups: each input's template.
    """
    labels = nodes.tolist()
    rows = _balanced_rows(labels, groups)
    labels = [labels[row] for row in rows]
    words = [words_of(inputs[row]) for row in rows]
    shared = _shared_cues(words, labels)
    cues = [shared.intersection(listed) for listed in words]

    # One limit serves all values, so that they keep the same templates.
    fewest: dict[int, int] = {}
    for label, found in zip(labels, cues, strict=True):
        fewest[label] = min(len(found), fewest.get(label, len(found)))
    limit = max(fewest.values())

    kept = [False] * len(inputs)
    cues_of_value: list[set[Hashable]] = [set() for _ in range(values)]
    for row, label, found in zip(rows, labels, cues, strict=True):
        if len(found) <= limit:
            kept[row] = True
            cues_of_value[label] |= found
    return Cues(kept=torch.tensor(kept), sets=torch.tensor(_disjoint_sets(cues_of_value)))


def _balanced_rows(labels: Sequence[int], groups: Sequence[int]) -> list[int]:
    """The examples of the templates that every value has, or all if there is no such template.

    A template that looks three values back is missing for the first values of a line, and its own
    words would set the later ones apart.
    """
    values_of_group: dict[int, set[int]] = defaultdict(set)
    for label, group in zip(labels, groups, strict=True):
        values_of_group[group].add(label)
    values = len(set(labels))
    complete = [row for row, group in enumerate(groups) if len(values_of_group[group]) == values]
    return complete or list(range(len(labels)))


def words_of(item: object) -> list[Hashable]:
    """The words of a text, or a list of token ids as it is."""
    if isinstance(item, str):
        return list(_WORD.findall(item.casefold()))
    if isinstance(item, Tensor):
        is_ids = item.ndim == 1 and item.dtype in (torch.int32, torch.int64)
        return item.tolist() if is_ids else []
    if isinstance(item, np.ndarray):
        is_ids = item.ndim == 1 and item.dtype in (np.int32, np.int64)
        return item.tolist() if is_ids else []
    if isinstance(item, list | tuple) and all(isinstance(part, int) for part in item):
        return list(item)
    return []


def _shared_cues(words: Sequence[Sequence[Hashable]], labels: Sequence[int]) -> set[Hashable]:
    """Words that come up for several values, and much more often for one value than another."""
    prompts = Counter(labels)
    uses: dict[Hashable, Counter[int]] = defaultdict(Counter)
    for listed, label in zip(words, labels, strict=True):
        for word in listed:
            uses[word][label] += 1

    shared = set()
    for word, by_value in uses.items():
        rates = [times / prompts[label] for label, times in by_value.items()]
        lowest = min(rates) if len(rates) == len(prompts) else 0.0
        if len(rates) > 1 and max(rates) - lowest >= max(_LEAST_EXCESS, lowest / 2):
            shared.add(word)
    return shared


def _disjoint_sets(cues_of_value: Sequence[set[Hashable]]) -> list[int]:
    """Put each value in the first set in which no value has one of its cues."""
    sets_with_cue: dict[Hashable, set[int]] = defaultdict(set)
    chosen = []
    for cues in cues_of_value:
        taken = set().union(*(sets_with_cue[cue] for cue in cues))
        first_free = next(number for number in count() if number not in taken)
        for cue in cues:
            sets_with_cue[cue].add(first_free)
        chosen.append(first_free)
    return chosen
