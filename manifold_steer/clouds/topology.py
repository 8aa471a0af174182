"""Find a cloud's topology and coordinates without labels.

Gaps tell pieces, local spectra tell the dimension, and persistent cohomology tells loops. These
name a shape, which stands only if coordinates of that shape reproduce the cloud's distances.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from ripser import ripser
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform

from manifold_steer.clouds import charts
from manifold_steer.clouds.neighbours import reach_graph
from manifold_steer.geometry.points import (
    COLLAPSE,
    Array,
    Data,
    Index,
    as_rows,
    principal,
    relative_spread,
)
from manifold_steer.geometry.scaling import gram

FEWEST, SAMPLE, LANDMARKS, NEIGHBOURS = 24, 1500, 250, 12

GAP = 2.0
"""A gap between pieces is this many times the widest gap within one."""
THICK = 0.2
"""A local direction counts if it has this share of the variance of the first."""
LOOP = 1.0
"""A loop is a candidate if it lives this many times the spacing of the landmarks."""
BENT = 0.08
"""A curve strays from its main axis by this share of its spread along it."""
FIT, TORUS_FIT, CLEAN_FIT = 0.9, 0.75, 0.99
"""The least correlation of distance in the coordinates with distance along the cloud.

A doughnut is longer round its outside than its inside, which no flat coordinates reproduce.
"""

_NAMES = {(1, 0): "curve", (1, 1): "circle", (2, 0): "sheet", (2, 1): "cylinder", (2, 2): "torus"}


@dataclass(frozen=True, eq=False)
class Discovery:
    topology: str
    """line, curve, circle, sheet, cylinder, torus, components or none."""
    coordinates: Array
    """`[point, axis]`, circles first. Components have their piece's number; none has no axis."""
    reason: str
    evidence: dict[str, Any]
    """The measurements taken before the answer was settled; see docs/scores.md."""
    domain: str | tuple[str, ...] | None = None
    """With `period`, as `Concept` and `score` take it; None for components and none."""
    period: float | None = None

    def __repr__(self) -> str:
        return f"Discovery({self.topology}: {self.reason})"


def discover(
    points: Data, *, rank: int = 64, seed: int = 0, collapse_below: float = COLLAPSE
) -> Discovery:
    """Name the shape of `[point, width]`, and give each point its place on it.

    Angles are in radians. Lengths are in the units of one radian round the longest loop, or run
    from 0 to 1 if there is no loop. Origins and directions are arbitrary. `seed` picks the points
    that stand in for a large cloud.
    """
    x = as_rows(points, "points")
    evidence: dict[str, Any] = {"relative_spread": relative_spread(x)}
    if len(x) >= FEWEST and evidence["relative_spread"] <= collapse_below:
        return Discovery("none", x[:, :0], "the cloud is collapsed to a point", evidence)
    distinct = np.unique(x, axis=0)
    if len(distinct) < FEWEST:
        raise ValueError(f"discover needs {FEWEST} distinct points, but got {len(distinct)}.")
    sample, x = principal(np.random.default_rng(seed).permutation(distinct)[:SAMPLE], rank, x)

    pairs = pdist(sample)
    labels, reach, gap = _pieces(pairs, radius=math.sqrt(sample.var(0).sum()))
    kept, pieces = labels >= 0, int(labels.max()) + 1
    sample, linear = sample[kept], squareform(pairs)[np.ix_(kept, kept)]
    evidence |= {"pieces": pieces, "gap": gap}
    if pieces > 1:
        piece = labels[kept][KDTree(sample).query(x)[1], None].astype(float)
        reason = f"{pieces} pieces, with gaps {gap:.1f} times any within them"
        return Discovery("components", piece, reason, evidence)

    def survey(k: int, most: int) -> Discovery:
        graph = reach_graph(linear, k, GAP * reach)
        return _survey(x, sample, graph, most, evidence | {"neighbours": k})

    found = survey(min(NEIGHBOURS, len(sample) // 8), most=2)
    # A graph wide enough to span a noisy surface also joins the turns of a coiled curve, such
    # as a forecaster's phase circle. A sparse graph is believed only if it shows a clean curve.
    if found.topology not in ("line", "curve", "circle"):
        for k in (6, 3):
            fine = survey(k, most=1)
            if fine.topology != "none" and fine.evidence["fit"] >= CLEAN_FIT:
                return fine
    return found


def _survey(
    x: Array, sample: Array, graph: csr_array, most: int, evidence: dict[str, Any]
) -> Discovery:
    """The shape of at most `most` dimensions that one graph on the sample shows."""

    def none(reason: str) -> Discovery:
        return Discovery("none", x[:, :0], reason, evidence)

    marks, geodesic = _landmarks(graph)
    evidence["spectrum"] = spectrum = _local_spectrum(geodesic)
    evidence["dimension"] = dimension = int((spectrum > THICK).sum())
    if dimension > most:
        return none(f"the cloud is thick in more than {most} directions")

    homology = ripser(geodesic, distance_matrix=True, coeff=charts.PRIME, do_cocycles=True)
    bars, cocycles = homology["dgms"][1], homology["cocycles"][1]
    spacing = np.median(np.partition(geodesic, 6)[:, 6])
    lives = np.diff(bars)[:, 0] / spacing
    evidence |= {"diagram": bars, "lifetimes": np.sort(lives)[::-1]}
    lasting = [i for i in lives.argsort()[::-1][:3] if lives[i] > LOOP]
    if dimension == 1 and len(lasting) > 1:
        return none("the curve has more than one loop")

    # A hole that sampling left can outlast a torus's thin loop, but it makes a poor angle.
    choices = [list(c) for n in range(dimension + 1) for c in itertools.combinations(lasting, n)]
    tried = [
        charts.chart(geodesic, dimension, [cocycles[i] for i in c], bars[c])
        for c in choices
        if not c or bars[c, 0].max() < bars[c, 1].min()
    ]
    chart = max(tried, key=lambda chart: chart.fit * chart.local_fit)
    loops = chart.domain.kinds.count("circle")
    evidence |= {"loops": loops, "fit": chart.fit, "local_fit": chart.local_fit}
    name = _NAMES[dimension, loops]
    reason = f"dimension {dimension}, loops {loops}, coordinates fit at {chart.fit:.3f}"
    if chart.fit < (TORUS_FIT if name == "torus" else FIT):
        return none(f"{reason}, too low for a {name}")

    u = charts.extend(chart, sample[marks], x)
    if name == "curve":
        evidence["bend"] = _bend(x, u[:, 0])
        name = "curve" if evidence["bend"] > BENT else "line"
    if not loops:
        u = (u - u.min(0)) / np.ptp(u, axis=0).max()
    kinds = chart.domain.kinds if dimension > 1 else chart.domain.kinds[0]
    return Discovery(name, u, reason, evidence, kinds, math.tau if loops else None)


def _pieces(pairs: Array, radius: float) -> tuple[Index, float, float]:
    """Each point's piece (-1 for a stray), the widest gap within a piece, and the gap ratio."""
    tree = linkage(pairs, "single")
    n = len(tree) + 1
    least = max(3, n // 50)
    # Strays join the tree late, and would hide a real gap. Only merges of large groups count.
    smaller = np.r_[np.ones(n), tree[:, 3]][tree[:, :2].astype(int)].min(1)
    floor = np.quantile(tree[:, 2], 0.9)
    gaps = np.r_[floor, np.maximum(tree[smaller >= least, 2], floor)]
    # Random sampling leaves gaps along a curve too, but small ones against the whole cloud.
    ratios = np.r_[np.where(gaps[1:] > 0.3 * radius, gaps[1:] / gaps[:-1], 1), 1]
    within = gaps[ratios.argmax()] if ratios.max() > GAP else gaps[-1]
    cluster = fcluster(tree, GAP * within, "distance")
    large = np.bincount(cluster) >= least
    labels = np.where(large, large.cumsum() - 1, -1)[cluster]
    return labels, float(within), float(ratios.max())


def _landmarks(graph: csr_array) -> tuple[list[int], Array]:
    """Points spread evenly by farthest-point sampling, and the shortest paths between them."""
    marks: list[int] = []
    paths, away = [], np.full(graph.shape[0], np.inf)
    while len(marks) < LANDMARKS and away.any():
        marks.append(int(away.argmax()))
        paths.append(dijkstra(graph, indices=marks[-1]))
        away = np.minimum(away, paths[-1])
    return marks, np.array(paths)[:, marks]


def _local_spectrum(geodesic: Array) -> Array:
    """The variance in each direction of a patch over that in its first; the median of patches.

    Distances along the cloud flatten a patch, so curvature does not pass for a dimension.
    """
    spectra = []
    for patch in geodesic.argsort(1)[:, : max(8, len(geodesic) // 8)]:
        values = np.linalg.eigvalsh(gram(geodesic[np.ix_(patch, patch)]))[::-1]
        spectra.append(values[:6] / values[0])
    return np.median(spectra, 0)


def _bend(x: Array, along: Array) -> float:
    """Spread off the main axis over spread along it, after averaging noise out of 8 stretches."""
    means = np.array([x[part].mean(0) for part in np.array_split(along.argsort(), 8)])
    spreads = np.linalg.svd(means - means.mean(0), compute_uv=False)
    return float(np.linalg.norm(spreads[1:]) / spreads[0])
