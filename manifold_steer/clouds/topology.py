"""Find a cloud's topology and coordinates without labels.

Gaps tell pieces, local spectra tell the dimension, and persistent cohomology tells loops. These
name a shape, which stands only if coordinates of that shape reproduce the cloud's distances.
"""

import itertools
import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from ripser import ripser
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform
from sklearn.utils.extmath import randomized_svd

from manifold_steer.clouds.charts import PRIME, Chart, Loop, exist_together, extend, make_chart
from manifold_steer.clouds.neighbours import reach_graph
from manifold_steer.clouds.pieces import GAP, STRAY, find_pieces
from manifold_steer.geometry.points import (
    COLLAPSE,
    Array,
    Data,
    as_rows,
    principal,
    relative_spread,
)
from manifold_steer.geometry.scaling import gram
from manifold_steer.results import Result

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Topology = Literal["line", "curve", "circle", "sheet", "cylinder", "torus", "components", "none"]
Evidence = dict[str, Any]

FEWEST_POINTS = 24
SAMPLE_SIZE = 1500
"""The shape is read from at most this many points."""
LANDMARKS = 250
"""Loops and coordinates are found among at most this many of them."""
NEIGHBOURS = 12
SPARSE_NEIGHBOURS = (6, 3)
"""Tried in turn if the usual graph shows no curve."""

THICK = 0.2
"""A local direction counts if it has this share of the variance of the first."""
LASTING = 1.0
"""A loop is a candidate if it lives this many times the spacing of the landmarks."""
BENT = 0.08
"""A curve strays from its main axis by more than this share of its spread along it."""

FIT = 0.9
"""The least correlation of distance in the coordinates with distance along the cloud."""
TORUS_FIT = 0.75
"""A doughnut is longer round its outside than its inside, which no flat coordinates reproduce."""
SPARSE_FIT = 0.99
"""A sparse graph is believed only if it shows a curve as clean as this."""

_MOST_LOOPS_TRIED = 3
_SPACING_NEIGHBOUR = 6
"""The spacing of the landmarks is the usual distance to this neighbour."""
_PATCHES_ACROSS = 8
"""A patch, or a point's neighbours in the graph, hold at most one in this many of the points."""
_SMALLEST_PATCH = 8
_SPECTRUM_LENGTH = 6
_STRETCHES = 8

_BY_DIMENSION_AND_LOOPS: dict[tuple[int, int], Topology] = {
    (1, 0): "curve",
    (1, 1): "circle",
    (2, 0): "sheet",
    (2, 1): "cylinder",
    (2, 2): "torus",
}


@dataclass(frozen=True, eq=False)
class Discovery(Result):
    """What `ms.discover` found.

    Attributes:
        topology: The shape's name. It is "components" for separate pieces, and "none" for a cloud
            that has none of the known shapes.
        coordinates: Each point's place, `[point, axis]`, with circles first. For "components" it
            is the number of the point's piece, and for "none" there is no axis.
        reason: Why this is the answer, in a few words.
        evidence: The measurements behind it, which docs/scores.md lists.
        domain, period: As `Concept` and `score` take them. The domain is None for "components"
            and "none".
        view: The points in their first three principal components, for the figure.
    """

    topology: Topology
    coordinates: Array
    reason: str
    evidence: Evidence
    domain: str | tuple[str, ...] | None = None
    period: float | None = None
    view: Array = field(default_factory=lambda: np.empty((0, 3)))

    def to_frame(self) -> pd.DataFrame:
        """List each point's place.

        Returns:
            A row for each `point` and `axis`, with the axis's `kind` ("line", "circle" or "piece")
            and the point's `coordinate` on it.

        Example:
            >>> points, _ = ms.signals.shape("circle")
            >>> list(ms.discover(points).to_frame())
            ['point', 'axis', 'kind', 'coordinate']
        """
        kinds = [self.domain] if isinstance(self.domain, str) else self.domain or ["piece"]
        count, axes = self.coordinates.shape
        points = pd.DataFrame({"point": range(count)})
        frame = points.merge(pd.DataFrame({"axis": range(axes), "kind": kinds[:axes]}), how="cross")
        return frame.assign(coordinate=self.coordinates.flatten())

    def plot(self) -> "Figure":
        """Draw the cloud, coloured by the first coordinate that was found.

        Returns:
            A plotly figure, in three dimensions.

        Example:
            >>> points, _ = ms.signals.shape("circle")
            >>> figure = ms.discover(points).plot()
        """
        from manifold_steer.clouds.figures import cloud

        return cloud(self)

    def _summary(self) -> list[str | pd.DataFrame]:
        return [f"The shape is “{self.topology}”: {self.reason}."]

    def __repr__(self) -> str:
        return f"Discovery({self.topology}: {self.reason})"


def discover(
    points: Data, *, rank: int = 64, seed: int = 0, collapse_below: float = COLLAPSE
) -> Discovery:
    """Name the shape of a cloud of points, and give each point its place on it.

    Args:
        points: `[point, width]`, as a tensor or an array. It takes 24 distinct points to find a
            curve, and hundreds to find a surface.
        rank: Wider points are reduced to this many principal components.
        seed: Picks the 1,500 points that stand in for a larger cloud.
        collapse_below: A cloud whose relative spread is no more than this has no shape.

    Returns:
        The shape, the coordinates and the evidence. Angles are in radians. Lengths run from 0 to 1
        if there is no loop, and are otherwise in radians of the longest loop. Origins and
        directions are arbitrary.

    Example:
        >>> points, _ = ms.signals.shape("cylinder")
        >>> found = ms.discover(points)
        >>> found.topology, found.domain
        ('cylinder', ('circle', 'line'))
    """
    points = as_rows(points, "points")
    found = _discover(points, rank=rank, seed=seed, collapse_below=collapse_below)
    sample = points[:: math.ceil(len(points) / SAMPLE_SIZE)]
    centre = sample.mean(axis=0)
    _, _, directions = randomized_svd(sample - centre, n_components=3, random_state=0)
    return replace(found, view=(points - centre) @ directions.T)


def _discover(points: Array, *, rank: int, seed: int, collapse_below: float) -> Discovery:
    evidence: Evidence = {"relative_spread": relative_spread(points)}
    if len(points) >= FEWEST_POINTS and evidence["relative_spread"] <= collapse_below:
        return _no_shape(points, "the cloud is collapsed to a point", evidence)
    distinct = np.unique(points, axis=0)
    if len(distinct) < FEWEST_POINTS:
        raise ValueError(
            f"discover needs {FEWEST_POINTS} distinct points, but got {len(distinct)}."
        )
    sample = np.random.default_rng(seed).permutation(distinct)[:SAMPLE_SIZE]
    sample, points = principal(sample, rank, points)

    pair_distances = pdist(sample)
    pieces = find_pieces(sample, pair_distances)
    evidence |= {"pieces": pieces.number, "gap": pieces.gap_ratio}
    kept = pieces.piece_of_point != STRAY
    sample = sample[kept]
    if pieces.number > 1:
        _, nearest_in_sample = KDTree(sample).query(points)
        piece_numbers = pieces.piece_of_point[kept][nearest_in_sample, None].astype(float)
        reason = f"{pieces.number} pieces, with gaps {pieces.gap_ratio:.1f} times any within them"
        return Discovery("components", piece_numbers, reason, evidence)

    distances = squareform(pair_distances)[np.ix_(kept, kept)]

    def shape_with(neighbours: int, most_dimensions: int) -> Discovery:
        graph = reach_graph(distances, neighbours, reach=GAP * pieces.widest_gap_within)
        so_far = evidence | {"neighbours": neighbours}
        return _shape_of_graph(graph, sample, points, most_dimensions, so_far)

    found = shape_with(min(NEIGHBOURS, len(sample) // _PATCHES_ACROSS), most_dimensions=2)
    if found.topology in ("line", "curve", "circle"):
        return found
    # A graph wide enough to span a noisy surface also joins the turns of a coiled curve, such as
    # a forecaster's phase circle.
    for neighbours in SPARSE_NEIGHBOURS:
        curve = shape_with(neighbours, most_dimensions=1)
        if curve.topology != "none" and curve.evidence["fit"] >= SPARSE_FIT:
            return curve
    return found


def _shape_of_graph(
    graph: csr_array, sample: Array, points: Array, most_dimensions: int, evidence: Evidence
) -> Discovery:
    """The shape that one graph on the sample shows. It adds what it measures to `evidence`."""
    landmarks, geodesic = _landmarks(graph)
    spectrum = _local_spectrum(geodesic)
    dimension = int((spectrum > THICK).sum())
    evidence |= {"spectrum": spectrum, "dimension": dimension}
    if dimension > most_dimensions:
        reason = f"the cloud is thick in more than {most_dimensions} directions"
        return _no_shape(points, reason, evidence)

    loops, loop_evidence = _lasting_loops(geodesic)
    evidence |= loop_evidence
    if dimension == 1 and len(loops) > 1:
        return _no_shape(points, "the curve has more than one loop", evidence)

    chart = _best_chart(geodesic, dimension, loops)
    kinds = chart.domain.kinds
    loop_count = kinds.count("circle")
    evidence |= {"loops": loop_count, "fit": chart.fit, "local_fit": chart.local_fit}
    topology = _BY_DIMENSION_AND_LOOPS[dimension, loop_count]
    reason = f"dimension {dimension}, loops {loop_count}, coordinates fit at {chart.fit:.3f}"
    if chart.fit < (TORUS_FIT if topology == "torus" else FIT):
        return _no_shape(points, f"{reason}, too low for a {topology}", evidence)

    coordinates = extend(chart, sample[landmarks], points)
    if topology == "curve":
        evidence["bend"] = _bend(points, coordinates[:, 0])
        if evidence["bend"] <= BENT:
            topology = "line"
    if loop_count == 0:
        coordinates = (coordinates - coordinates.min(axis=0)) / np.ptp(coordinates, axis=0).max()
    return Discovery(
        topology,
        coordinates,
        reason,
        evidence,
        domain=kinds if dimension > 1 else kinds[0],
        period=math.tau if loop_count else None,
    )


def _no_shape(points: Array, reason: str, evidence: Evidence) -> Discovery:
    return Discovery("none", np.empty((len(points), 0)), reason, evidence)


def _landmarks(graph: csr_array) -> tuple[list[int], Array]:
    """Points spread evenly by farthest-point sampling, and the shortest paths between them."""
    landmarks: list[int] = []
    from_landmarks = []
    to_nearest_landmark = np.full(graph.shape[0], np.inf)
    while len(landmarks) < LANDMARKS and to_nearest_landmark.any():
        farthest = int(to_nearest_landmark.argmax())
        landmarks.append(farthest)
        from_landmarks.append(dijkstra(graph, indices=farthest))
        to_nearest_landmark = np.minimum(to_nearest_landmark, from_landmarks[-1])
    return landmarks, np.array(from_landmarks)[:, landmarks]


def _local_spectrum(geodesic: Array) -> Array:
    """The variance in each direction of a patch over that in its first, as a median of patches.

    Distances along the cloud flatten a patch, so curvature does not pass for a dimension.
    """
    patch_size = max(_SMALLEST_PATCH, len(geodesic) // _PATCHES_ACROSS)
    spectra = []
    for patch in geodesic.argsort(axis=1)[:, :patch_size]:
        variances = np.linalg.eigvalsh(gram(geodesic[np.ix_(patch, patch)]))[::-1]
        spectra.append(variances[:_SPECTRUM_LENGTH] / variances[0])
    return np.median(spectra, axis=0)


def _lasting_loops(geodesic: Array) -> tuple[list[Loop], Evidence]:
    """The few loops that outlive the gaps between landmarks, with the longest-lived first."""
    cohomology = ripser(geodesic, distance_matrix=True, coeff=PRIME, do_cocycles=True)
    diagram, cocycles = cohomology["dgms"][1], cohomology["cocycles"][1]
    births, deaths = diagram.T
    spacing = np.median(np.partition(geodesic, _SPACING_NEIGHBOUR)[:, _SPACING_NEIGHBOUR])
    lifetimes = (deaths - births) / spacing
    longest_first = lifetimes.argsort()[::-1]
    loops = [
        Loop(births[index], deaths[index], cocycles[index])
        for index in longest_first[:_MOST_LOOPS_TRIED]
        if lifetimes[index] > LASTING
    ]
    return loops, {"diagram": diagram, "lifetimes": lifetimes[longest_first]}


def _best_chart(geodesic: Array, dimension: int, loops: list[Loop]) -> Chart:
    """Try every set of loops as the angles, and keep the one that fits best.

    A hole that sampling left can outlast a torus's thin loop, but it makes a poor angle.
    """
    charts = [
        make_chart(geodesic, dimension, chosen)
        for count in range(dimension + 1)
        for chosen in itertools.combinations(loops, count)
        if exist_together(chosen)
    ]
    return max(charts, key=lambda chart: chart.fit * chart.local_fit)


def _bend(points: Array, along: Array) -> float:
    """The spread off a curve's main axis, over the spread along it."""
    # Averaging each stretch of the curve keeps noise from passing for a bend.
    stretches = np.array_split(along.argsort(), _STRETCHES)
    means = np.array([points[stretch].mean(axis=0) for stretch in stretches])
    spreads = np.linalg.svd(means - means.mean(axis=0), compute_uv=False)
    return float(np.linalg.norm(spreads[1:]) / spreads[0])
