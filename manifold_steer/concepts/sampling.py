"""Choosing among inputs that come in groups."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from manifold_steer.concepts.templates import blanker


def spread(groups: Sequence[int], count: int, seed: int) -> list[int]:
    """The indices of up to `count` inputs, taken from each group in turn."""
    members = defaultdict(list)
    for i in random.Random(seed).sample(range(len(groups)), len(groups)):
        members[groups[i]].append(i)
    return [i for turn in zip_longest(*members.values()) for i in turn if i is not None][:count]


def template_groups(inputs: Sequence[Any], words: Sequence[str]) -> list[int]:
    """Prompts that differ only in a concept's words share a group. Other inputs stand alone."""
    blank, numbers = blanker(words), dict[Any, int]()
    keys = [blank(x) if isinstance(x, str) else i for i, x in enumerate(inputs)]
    return [numbers.setdefault(key, len(numbers)) for key in keys]
