"""Prompts as token ids, and the token that a position names."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from manifold_steer.concepts.concept import Position
from manifold_steer.running.adapter import Item

MARK = re.compile(r"\[\[(.+?)\]\]", re.DOTALL)


def encode(
    inputs: Sequence[Any],
    position: Position,
    tokenise: Callable[[list[str]], list[list[int]]],
    vocabulary: int,
    context: int | None,
) -> list[Item]:
    """Text, or ids as given. With "marked", the site is the last token of the [[marked]] word."""
    if position == "marked":
        if bare := [x for x in inputs if not isinstance(x, str) or len(MARK.findall(x)) != 1]:
            raise ValueError(f"Mark one word, as in 'late [[May]] or', in {bare[0]!r:.80}.")
        heads = tokenise([MARK.sub(r"\1", x[: x.index("]]", x.index("[[")) + 2]) for x in inputs])
        inputs = [MARK.sub(r"\1", x) for x in inputs]
    elif isinstance(position, str):
        raise ValueError(f'A position is a token\'s index or "marked", not {position!r}.')
    texts = [x for x in inputs if isinstance(x, str)]
    tokenised = iter(tokenise(texts) if texts else [])

    items = []
    for i, x in enumerate(inputs):
        ids = tuple(next(tokenised)) if isinstance(x, str) else _ids(x)
        if not ids or (isinstance(x, str) and not x):
            raise ValueError(f"The prompt {x!r} (input {i}) is empty.")
        if context and len(ids) > context:
            raise ValueError(
                f"The prompt {x!r:.60} has {len(ids)} tokens, and the model takes {context}."
            )
        if not 0 <= min(ids) <= max(ids) < vocabulary:
            raise ValueError(f"The prompt {x!r:.60} has ids outside 0 to {vocabulary - 1}.")
        if position == "marked":
            at = min(len(heads[i]), len(ids)) - 1
            while at and list(ids[:at]) != heads[i][:at]:  # the word merged with what follows
                at -= 1
        else:
            at = -1 if position is None else operator.index(position)
            if not -len(ids) <= at < len(ids):
                raise ValueError(
                    f"The prompt {x!r:.60} has {len(ids)} tokens, so no position {at}."
                )
        items.append(Item(ids, at % len(ids), len(ids)))
    return items


def _ids(x: Any) -> tuple[int, ...]:
    try:
        ids = x.squeeze(0).tolist() if getattr(x, "ndim", 1) == 2 else x
        return tuple(map(operator.index, ids.tolist() if hasattr(ids, "tolist") else ids))
    except (TypeError, ValueError):
        raise ValueError(f"A language model takes text or token ids, not {x!r:.60}.") from None


def passes(items: Sequence[Item]) -> list[list[list[int]]]:
    """The items' indices as `[bucket][pass][item]`, each from the longest down.

    Items that are prefixes of one another share a pass. A bucket's passes are of about one length,
    so that little is spent on padding, unless that would leave too few tokens to batch well.
    """
    groups: list[list[int]] = []
    for i in sorted(range(len(items)), key=lambda i: items[i].data, reverse=True):
        if groups and items[groups[-1][-1]].data[: items[i].size] == items[i].data:
            groups[-1].append(i)
        else:
            groups.append([i])
    buckets: list[list[list[int]]] = []
    longest = 0
    for group in sorted(groups, key=lambda group: -items[group[0]].size):
        size = items[group[0]].size
        if not buckets or (size < 0.9 * longest and len(buckets[-1]) * longest >= 200):
            buckets.append([])
            longest = size
        buckets[-1].append(group)
    return buckets
