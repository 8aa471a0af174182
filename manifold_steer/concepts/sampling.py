"""Choosing among inputs that come in groups, such as the prompts of one template."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import zip_longest

from manifold_steer.concepts.templates import blanker
from manifold_steer.concepts.values import Value


def sample_across_groups(groups: Sequence[int], count: int, seed: int) -> list[int]:
    """The indices of up to `count` random inputs, taken from each group in turn."""
    shuffled = random.Random(seed).sample(range(len(groups)), len(groups))
    members = defaultdict(list)
    for index in shuffled:
        members[groups[index]].append(index)
    chosen = []
    for one_from_each_group in zip_longest(*members.values()):
        chosen += [index for index in one_from_each_group if index is not None]
    return chosen[:count]


def template_groups(inputs: Sequence[object], words: Sequence[str]) -> list[int]:
    """Each input's group. Prompts that differ only in these words, or in numbers, share one."""
    blank = blanker(words)
    templates = [blank(text) if isinstance(text, str) else i for i, text in enumerate(inputs)]
    return numbered(templates)


def numbered(labels: Sequence[Hashable]) -> list[int]:
    """Labels as numbers from 0, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]


def groups_to_hold_out(labels: Sequence[set[Value]], continuous: bool = False) -> set[int]:
    """The groups to hold out: every fourth, or the last where there are only two or three.

    Args:
        labels: the values that occur in each group.
        continuous: whether a value may be left with no example in the fit.
    """
    # Groups that have a single value are counted value by value. Otherwise rows that cycle
    # through the four seasons would give up every winter, and nothing else.
    first_group_of: dict[Value, int] = {}
    sort_keys = []
    for group, values in enumerate(labels):
        if len(values) == 1:
            (value,) = values
            sort_keys.append(first_group_of.setdefault(value, group))
        else:
            sort_keys.append(group)
    order = sorted(range(len(labels)), key=sort_keys.__getitem__)
    first_held_out = max(1, min(3, len(labels) - 1))
    return _without_last_examples(order[first_held_out::4], labels, continuous)


def stratified_groups(
    labels: Sequence[set[Value]], share: float, seed: int, continuous: bool = False
) -> set[int]:
    """The groups to hold out: a random share of each value's, and at least one of them.

    Args:
        labels: the values that occur in each group.
        share: from 0 up to, but not including, 1.
        seed: of the choice.
        continuous: whether the values are ratings that rarely repeat. The choice is then spread
            evenly over their range.
    """
    if not 0 <= share < 1:
        raise ValueError(f"held_out is a share from 0 up to 1, not {share!r}.")
    shuffled = random.Random(seed).sample(range(len(labels)), len(labels))
    strata: dict[Value | None, list[int]] = defaultdict(list)
    if continuous:
        # The two ends stay in the fit, since they set the range that can be steered to.
        strata[None] = sorted(shuffled, key=lambda group: min(labels[group]))[1:-1]
    else:
        for group in shuffled:
            only_value = next(iter(labels[group])) if len(labels[group]) == 1 else None
            strata[only_value].append(group)
    chosen = []
    for groups in strata.values():
        count = max(1, round(share * len(groups))) if share and groups else 0
        chosen += [groups[int((i + 0.5) * len(groups) / count)] for i in range(count)]
    return _without_last_examples(chosen, labels, continuous)


def _without_last_examples(
    candidates: Sequence[int], labels: Sequence[set[Value]], continuous: bool
) -> set[int]:
    """Those of the candidate groups that can go while every discrete value keeps an example."""
    groups_left = Counter(value for values in labels for value in values)
    spare = set()
    for group in candidates:
        if continuous or all(groups_left[value] > 1 for value in labels[group]):
            spare.add(group)
            groups_left.subtract(labels[group])
    return spare
