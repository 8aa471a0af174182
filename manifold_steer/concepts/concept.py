"""Labelled examples of one concept."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from manifold_steer.concepts.space import Space, Value, is_numeric, plain, stack
from manifold_steer.geometry.domain import Domain, Period

Example = tuple[Any, Value]
Position = int | Literal["marked"] | None


class Concept:
    """Inputs, each labelled with its right value, and the shape on which the values lie.

    Args:
        examples: `(input, value)` pairs. An input is text, token ids or a tensor.
        values: the discrete values in order. Without it, values are continuous numbers.
        domain: "line", "circle", or a tuple of them.
        period: of each circle. With `values`, it defaults to the number of steps.
        coordinates: each value's place, needed when the domain has several axes.
        groups: each example's template or walk. Examples of a group are not independent.
        held_out: further pairs, which `fit` never sees and `compare` scores.
        held_out_groups: their groups.
        axes: a name for each axis of the domain.
        answers: the words that are right at each value, where these are not the value itself.
        position: the token at which `fit` reads by default; see `fit`.
        bins: how `fit` bins continuous labels by default.
        about: JSON-like facts that a readout needs, saved with the manifold.
    """

    def __init__(
        self,
        examples: Iterable[tuple[Any, Any]],
        values: Iterable[Any] | None = None,
        domain: str | Sequence[str] = "line",
        period: Period = None,
        coordinates: Mapping[Any, Any] | None = None,
        *,
        groups: Iterable[Hashable] | None = None,
        held_out: Iterable[tuple[Any, Any]] = (),
        held_out_groups: Iterable[Hashable] | None = None,
        name: str = "concept",
        axes: Sequence[str] = (),
        answers: Mapping[Any, Sequence[str]] | None = None,
        position: Position = None,
        bins: int | Sequence[int] | None = None,
        about: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.answers, self.position = name, answers, position
        self.axes, self.bins, self.about = tuple(axes), bins, dict(about or {})
        self.examples, self.held_out = _pairs(examples), _pairs(held_out)
        if not self.examples:
            raise ValueError("A concept needs examples.")
        self.groups = _numbered(groups, len(self.examples))
        self.held_out_groups = _numbered(held_out_groups, len(self.held_out))
        labels = [value for _, value in self.examples + self.held_out]

        self._space: Space | None = None
        if values is None and coordinates is None:
            if words := [label for label in labels if not is_numeric(label)]:
                raise ValueError(f"{words[0]!r} is not a number, so list the `values` in order.")
            self.domain = Domain.of(domain, period)
            stack(labels, self.domain.ndim)
        elif isinstance(values, set | frozenset):
            raise ValueError("A set has no order, so give the `values` as a list.")
        else:
            listed = list((coordinates or ()) if values is None else values)
            self._space = space = Space.discrete(listed, domain, period, coordinates)
            self.domain = space.domain
            if strays := [label for label in labels if label not in space.index]:
                raise space.unknown(strays[0])
            fitted = {value for _, value in self.examples}
            if empty := [value for value in space.values if value not in fitted]:
                raise ValueError(f"The value {empty[0]!r} has no examples to fit.")
            if answers and (silent := [v for v in space.values if not answers.get(v)]):
                raise ValueError(f"The value {silent[0]!r} has no answers.")

    @classmethod
    def from_groups(
        cls,
        groups: Sequence[Sequence[tuple[Any, Any]]],
        values: Iterable[Any] | None = None,
        *args: Any,
        **options: Any,
    ) -> "Concept":
        """A concept from examples listed by template or walk, with every fourth group held out.

        A group stays in the fit if some listed value would otherwise have no example there.
        """
        continuous = values is None and not options.get("coordinates")
        held = spare_groups([{plain(v) for _, v in group} for group in groups], continuous)
        sides = [[i for i in range(len(groups)) if (i in held) == side] for side in (False, True)]
        fitted, aside = ([(i, example) for i in side for example in groups[i]] for side in sides)
        return cls(
            [example for _, example in fitted],
            values,
            *args,
            groups=[i for i, _ in fitted],
            held_out=[example for _, example in aside],
            held_out_groups=[i for i, _ in aside],
            **options,
        )

    @classmethod
    def read(cls, path: str | Path, domain: str | None = None, period: Period = None) -> "Concept":
        """A concept from a CSV, JSON Lines or YAML file; see docs/concepts.md."""
        from manifold_steer.concepts.reading import read

        return read(Path(path), domain, period)

    @property
    def values(self) -> list[Value] | None:
        """The discrete values in order; None for a continuous concept."""
        return list(self._space.values) if self._space else None

    def nodes(self, bins: int | Sequence[int] | None = None) -> tuple[Space, Tensor]:
        """The nodes that a manifold passes through, and each example's node `[example]`."""
        labels, bins = [value for _, value in self.examples], self.bins if bins is None else bins
        if self._space is None:
            space, index = Space.of_labels(stack(labels, self.domain.ndim), self.domain, bins)
        elif bins is None:
            space, index = self._space, torch.tensor([self._space.index[x] for x in labels])
        else:
            raise ValueError("bins is for continuous concepts, and this one lists its values.")
        return replace(space, axes=self.axes), index

    def for_vocabulary(self, is_token: Callable[[str], bool]) -> "Concept":
        """This concept in words that suit a model. Only one whose words are arbitrary changes."""
        return self

    def __repr__(self) -> str:
        return (
            f"Concept({self.name!r}, {' × '.join(self.domain.kinds)}, "
            f"{len(self.examples)} examples, {len(self.held_out)} held out)"
        )


def spare_groups(labels: Sequence[set[Any]], continuous: bool = False) -> set[int]:
    """Every fourth group (or the last of a few), but none with a discrete value's last examples."""
    # Groups of one label are counted label by label. Else rows that cycle through the four
    # seasons would give up every winter, and nothing else.
    first: dict[Any, int] = {}
    turns = [first.setdefault(min(x), i) if len(x) == 1 else i for i, x in enumerate(labels)]
    order = sorted(range(len(labels)), key=turns.__getitem__)
    holders, spare = Counter(label for group in labels for label in group), set()
    for i in order[max(1, min(3, len(labels) - 1)) :: 4]:
        if continuous or all(holders[label] > 1 for label in labels[i]):
            spare.add(i)
            holders.subtract(labels[i])
    return spare


def _pairs(examples: Iterable[tuple[Any, Any]]) -> list[Example]:
    pairs = []
    for example in examples:
        if not isinstance(example, tuple | list) or len(example) != 2:
            raise ValueError(f"An example is an (input, value) pair, not {example!r:.80}.")
        pairs.append((example[0], plain(example[1])))
    return pairs


def _numbered(groups: Iterable[Hashable] | None, count: int) -> list[int]:
    """Groups as numbers from 0. With none given, each example is a group of its own."""
    numbers: dict[Value, int] = {}
    labels = range(count) if groups is None else map(plain, groups)
    numbered = [numbers.setdefault(label, len(numbers)) for label in labels]
    if len(numbered) != count:
        raise ValueError(f"There are {count} examples, but {len(numbered)} group labels.")
    return numbered
