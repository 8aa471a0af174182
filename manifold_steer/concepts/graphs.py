"""Graphs that a model learns in context, from a random walk over arbitrary words."""

import random
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate, product
from typing import Any, TypedDict, Unpack

from manifold_steer import limits
from manifold_steer.concepts.concept import Concept
from manifold_steer.concepts.values import Example
from manifold_steer.geometry.domain import Period

_NOUNS = """
apple bird car egg house milk plane opera box sand sun mango rock math code phone river chair
cloud bread horse lamp glass train garden coin shirt piano forest knife book door fish moon tree
wheel paper stone boat cake dog hat key road snow table water window bridge castle clock coffee
desk engine flag flower gold hammer island jacket king lake letter market mirror needle ocean
pencil queen radio salt school shoe silver storm sugar tiger tower truck valley wall whale wine
wolf army baby ball bank beach bell blood bone bottle brain brick button camera candle cat
cheese church circle coat corn cotton cow crown cup desert doctor dragon dress drum dust eagle
farm fence field fire floor fox fruit gate ghost grass guitar heart hill honey hotel ice iron
judge kitchen ladder leaf lemon lion machine map meat metal monkey mountain mouse nest nose
nurse oil orange oven paint park pig pipe planet plate pocket pool potato rabbit rain rice ring
robot roof rope sheep ship skin sky smoke snake soap soldier soup spider star steel street
sword tea teacher tent ticket tooth toy tunnel village wave wheat wind wing wire wood
""".split()  # noqa: SIM905

_HELD_OUT_WALKS = 5


class Graph(Concept):
    """A graph whose nodes are words. An input is a walk so far, and its value is the last node.

    The right answers are that node's neighbours. A walk steps straight back only from a dead end.
    Many positions of one walk are examples, and one pass of the model reads them all. In `fit`,
    words that are not single tokens of the model give way to ones that are.

    Args:
        edges: pairs of nodes.
        coordinates: each node's place in the domain.
        domain: "line" or "circle" for each axis.
        period: the length of each circle.
        walks: how many to fit on. Five more are held out.
        length: of each walk, in nodes.
        read: how many of each walk's last positions are examples; by default half.
        seed: of the walks.
        words: those to give to the nodes, in order.
        name: what results and pages call the concept.
        axes: a name for each axis.

    Example:
        >>> places = {"a": (0, 0), "b": (0, 1), "c": (1, 1), "d": (1, 0)}
        >>> ms.concepts.Graph(["ab", "bc", "cd", "da"], places, length=64)
        Concept('graph', line × line, 384 examples, 5 held out)
    """

    def __init__(
        self,
        edges: Iterable[tuple[Hashable, Hashable]],
        coordinates: Mapping[Any, Any],
        domain: str | Sequence[str] = ("line", "line"),
        period: Period = None,
        *,
        walks: int = 12,
        length: int = 768,
        read: int | None = None,
        seed: int = 0,
        words: Sequence[str] = _NOUNS,
        name: str = "graph",
        axes: Sequence[str] = (),
    ) -> None:
        edges = list(edges)
        walks = limits.count("walks", walks, 1)
        length = limits.count("length", length, 2)
        read = limits.count("read", length // 2 if read is None else read, 1, length)
        self.words = list(dict.fromkeys(words))
        if len(self.words) < len(coordinates):
            raise ValueError(
                f"The graph has {len(coordinates)} nodes, and there are {len(self.words)} "
                "single-token words for them. Pass more as words=."
            )
        self._with_other_words = partial(
            Graph,
            edges,
            coordinates,
            domain,
            period,
            walks=walks,
            length=length,
            read=read,
            seed=seed,
            name=name,
            axes=axes,
        )

        word_of = dict(zip(coordinates, self.words, strict=False))
        neighbours = _neighbours(edges, word_of)
        generator = random.Random(seed)
        unseen_walks = [_walk(neighbours, length, generator) for _ in range(_HELD_OUT_WALKS)]
        fitted_walks = [_walk(neighbours, length, generator) for _ in range(walks)]
        examples = [example for walk in fitted_walks for example in _prefixes(walk)[-read:]]
        reached = {word for _, word in examples}
        for node, word in word_of.items():
            if word not in reached:
                raise ValueError(f"No walk reached the node {node!r}. Use more or longer walks.")
        super().__init__(
            examples,
            domain=domain,
            period=period,
            coordinates={word_of[node]: place for node, place in coordinates.items()},
            groups=[walk for walk in range(walks) for _ in range(read)],
            held_out=[_prefixes(walk)[-1] for walk in unseen_walks],
            name=name,
            axes=axes,
            answers=neighbours,
        )

    def for_vocabulary(self, is_token: Callable[[str], bool]) -> Concept:
        words_in_use = self.words[: len(self.values or ())]
        if all(map(is_token, words_in_use)):
            return self
        return self._with_other_words(words=[word for word in self.words if is_token(word)])


class WalkOptions(TypedDict, total=False):
    """The options of `Graph` that a lattice takes too."""

    walks: int
    length: int
    read: int | None
    seed: int
    words: Sequence[str]
    name: str
    axes: Sequence[str]


def grid(rows: int = 5, columns: int = 5, **options: Unpack[WalkOptions]) -> Graph:
    """A flat sheet of words, each joined to those above, below and beside it.

    Args:
        rows: the number of nodes down.
        columns: the number of nodes across.
        options: `walks`, `length`, `read`, `seed`, `words`, `name` and `axes`, as for `Graph`.

    Returns:
        The graph, whose axes are named "row" and "column".

    Example:
        >>> ms.concepts.grid(4, 5, length=200)
        Concept('grid', line × line, 1200 examples, 5 held out)
    """
    return _lattice("grid", (rows, columns), ("line", "line"), options)


def cylinder(rows: int = 9, columns: int = 9, **options: Unpack[WalkOptions]) -> Graph:
    """A grid whose last column joins its first.

    Args:
        rows: the number of nodes down.
        columns: the number of nodes across.
        options: `walks`, `length`, `read`, `seed`, `words`, `name` and `axes`, as for `Graph`.

    Returns:
        The graph, whose axes are named "row" and "column".

    Example:
        >>> ms.concepts.cylinder(4, 5, length=200)
        Concept('cylinder', line × circle, 1200 examples, 5 held out)
    """
    return _lattice("cylinder", (rows, columns), ("line", "circle"), options)


def torus(rows: int = 6, columns: int = 6, **options: Unpack[WalkOptions]) -> Graph:
    """A cylinder whose last row also joins its first.

    Args:
        rows: the number of nodes down.
        columns: the number of nodes across.
        options: `walks`, `length`, `read`, `seed`, `words`, `name` and `axes`, as for `Graph`.

    Returns:
        The graph, whose axes are named "row" and "column".

    Example:
        >>> ms.concepts.torus(4, 5, length=200)
        Concept('torus', circle × circle, 1200 examples, 5 held out)
    """
    return _lattice("torus", (rows, columns), ("circle", "circle"), options)


def _lattice(
    name: str, shape: tuple[int, int], kinds: tuple[str, str], options: WalkOptions
) -> Graph:
    axes = ("row", "column")
    for axis, size, kind in zip(axes, shape, kinds, strict=True):
        limits.count(f"The number of {axis}s", size, 3 if kind == "circle" else 2, limits.VALUES)
    rows, columns = shape
    nodes = list(product(range(rows), range(columns)))
    edges = []
    for row, column in nodes:
        if row + 1 < rows or kinds[0] == "circle":
            edges.append(((row, column), ((row + 1) % rows, column)))
        if column + 1 < columns or kinds[1] == "circle":
            edges.append(((row, column), (row, (column + 1) % columns)))
    options.setdefault("name", name)
    options.setdefault("axes", axes)
    return Graph(edges, {node: node for node in nodes}, kinds, **options)


def _neighbours(
    edges: Iterable[tuple[Hashable, Hashable]], word_of: Mapping[Hashable, str]
) -> dict[str, list[str]]:
    """The words that each node's word is joined to."""
    neighbours: dict[str, list[str]] = {word: [] for word in word_of.values()}
    for edge in edges:
        for node in edge:
            if node not in word_of:
                raise ValueError(f"The node {node!r} has no coordinates.")
        first, second = (word_of[node] for node in edge)
        if first != second and second not in neighbours[first]:
            neighbours[first].append(second)
            neighbours[second].append(first)
    for node, word in word_of.items():
        if not neighbours[word]:
            raise ValueError(f"The node {node!r} has no edges.")
    return neighbours


def _walk(neighbours: Mapping[str, list[str]], length: int, generator: random.Random) -> list[str]:
    walk = [generator.choice(list(neighbours))]
    previous = None
    while len(walk) < length:
        current = walk[-1]
        onward = [word for word in neighbours[current] if word != previous]
        walk.append(generator.choice(onward or neighbours[current]))
        previous = current
    return walk


def _prefixes(walk: list[str]) -> list[Example]:
    """The text of the walk up to each word, with that word as its value."""
    texts = accumulate(f" {word}" for word in walk)
    return list(zip(texts, walk, strict=True))
