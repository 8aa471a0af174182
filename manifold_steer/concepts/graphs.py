"""Graphs that a model learns in context, from a random walk over arbitrary words."""

import random
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate, islice, product
from typing import Any

from manifold_steer import limits
from manifold_steer.concepts.concept import Concept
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


class Graph(Concept):
    """A graph whose nodes are words. An input is a walk so far, and its value is the last node.

    The right answers are that node's neighbours. Walks are seeded, and step straight back only
    from a dead end. Many positions of a walk are examples, and one pass reads them
    all. When fitted, words that are not single tokens of the model give way to ones that are.

    Args:
        edges: pairs of nodes.
        coordinates: each node's place in the domain.
        walks: how many to fit on. Five more are held out.
        length: of each walk, in nodes.
        read: how many of each walk's last positions are examples; by default half.
        words: those to choose from, in order.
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
        edges, self.words = list(edges), list(dict.fromkeys(words))
        walks, length = limits.count("walks", walks, 1), limits.count("length", length, 2)
        read = limits.count("read", length // 2 if read is None else read, 1, length)
        options = {
            "walks": walks,
            "length": length,
            "read": read,
            "seed": seed,
            "name": name,
            "axes": axes,
        }
        self._again = partial(Graph, edges, coordinates, domain, period, **options)  # type: ignore[arg-type]
        if len(self.words) < len(coordinates):
            raise ValueError(
                f"The graph has {len(coordinates)} nodes, and there are {len(self.words)} "
                "single-token words for them. Pass more as words=."
            )
        word = dict(zip(coordinates, self.words, strict=False))
        neighbours: dict[str, list[str]] = {word[node]: [] for node in coordinates}
        for edge in edges:
            if strays := [node for node in edge if node not in word]:
                raise ValueError(f"The node {strays[0]!r} has no coordinates.")
            for a, b in (edge, edge[::-1]):
                if a != b and word[b] not in neighbours[word[a]]:
                    neighbours[word[a]].append(word[b])
        if lone := [node for node in coordinates if not neighbours[word[node]]]:
            raise ValueError(f"The node {lone[0]!r} has no edges.")

        generator = random.Random(seed)
        steps = [_walk(neighbours, length, generator) for _ in range(5 + walks)]
        late = [
            list(
                islice(
                    zip(accumulate(f" {w}" for w in walk), walk, strict=True), length - read, None
                )
            )
            for walk in steps
        ]
        seen = {value for walk in late[5:] for _, value in walk}
        if unseen := [node for node in coordinates if word[node] not in seen]:
            raise ValueError(f"No walk reached the node {unseen[0]!r}. Use more or longer walks.")
        super().__init__(
            [example for walk in late[5:] for example in walk],
            domain=domain,
            period=period,
            coordinates={word[node]: place for node, place in coordinates.items()},
            groups=[i for i, walk in enumerate(late[5:]) for _ in walk],
            held_out=[walk[-1] for walk in late[:5]],
            name=name,
            axes=axes,
            answers=neighbours,
        )

    def for_vocabulary(self, is_token: Callable[[str], bool]) -> Concept:
        if all(map(is_token, self.words[: len(self.values or ())])):
            return self
        return self._again(words=list(filter(is_token, self.words)))


def grid(rows: int = 5, columns: int = 5, **options: Any) -> Graph:
    """A sheet. The options are `Graph`'s."""
    return _lattice("grid", (rows, columns), ("line", "line"), options)


def cylinder(rows: int = 9, columns: int = 9, **options: Any) -> Graph:
    """A grid whose last column joins its first."""
    return _lattice("cylinder", (rows, columns), ("line", "circle"), options)


def torus(rows: int = 6, columns: int = 6, **options: Any) -> Graph:
    """A cylinder whose last row also joins its first."""
    return _lattice("torus", (rows, columns), ("circle", "circle"), options)


def _lattice(
    name: str, shape: tuple[int, int], kinds: tuple[str, str], options: dict[str, Any]
) -> Graph:
    axes = ("row", "column")
    for axis, size, kind in zip(axes, shape, kinds, strict=True):
        limits.count(f"The number of {axis}s", size, 3 if kind == "circle" else 2, limits.VALUES)
    nodes = list(product(*map(range, shape)))
    edges = [
        (node, tuple((x + (axis == i)) % shape[i] for i, x in enumerate(node)))
        for node in nodes
        for axis, kind in enumerate(kinds)
        if kind == "circle" or node[axis] + 1 < shape[axis]
    ]
    return Graph(
        edges, {node: node for node in nodes}, kinds, **{"name": name, "axes": axes, **options}
    )


def _walk(neighbours: Mapping[str, list[str]], length: int, generator: random.Random) -> list[str]:
    walk = [generator.choice(list(neighbours))]
    while len(walk) < length:
        onward = [node for node in neighbours[walk[-1]] if node not in walk[-2:-1]]
        walk.append(generator.choice(onward or neighbours[walk[-1]]))
    return walk
