"""Shortest paths on a spline. A graph finds the route, which then relaxes to the exact curve."""

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.geometry.domain import Direction
from manifold_steer.geometry.paths import fractions, resample, straight, travelled
from manifold_steer.geometry.spline import Spline

_NODES = 49
"""The points of a path while it relaxes."""
_FINE_NODES = 8 * (_NODES - 1) + 1
"""The points of a path while it is measured, so that its waypoints come out evenly spaced."""
_ARC_WAYPOINTS = 151
_PATHS_AT_ONCE = 256

_MESH_POINTS = 1200
_FEWEST_MESH_TICKS = 5
_EDGE_REACH = 2.3
"""Mesh points this many cells apart are joined, which includes a knight's move."""

_MOST_STEPS = 60
_SETTLED = 1e-5
"""A path has settled once a step changes its energy by less than this share."""
_FIRST_DAMPING, _MOST_DAMPING = 1e-3, 1e3
_DAMPING_AFTER_SUCCESS, _DAMPING_AFTER_FAILURE = 0.3, 8.0


def geodesics(
    spline: Spline, start: Tensor, end: Tensor, waypoints: int, direction: Direction = "shortest"
) -> Tensor:
    """The shortest paths between pairs of places, at constant speed.

    Args:
        spline: The curve or surface to stay on.
        start, end: Coordinates `[pair, axis]`.
        waypoints: How many points to give along each path, with both ends.
        direction: Which way to go round a circle.

    Returns:
        Coordinates `[pair, waypoint, axis]`.
    """
    direct = straight(spline.domain, start, end, _NODES, direction)
    spline.check_range(direct[:, [0, -1]])
    guesses = [direct]
    if direction == "shortest":
        guesses.append(_graph_routes(spline, start, end))
    batches = torch.stack(guesses).split(_PATHS_AT_ONCE, dim=1)
    return torch.cat([_shortest_of(spline, batch, waypoints) for batch in batches])


def arc_lengths(spline: Spline, nodes: Tensor) -> Tensor:
    """Geodesic distances `[node, node]` between all of the coordinates `[node, axis]`."""
    first, second = torch.triu_indices(len(nodes), len(nodes), offset=1, device=nodes.device)
    paths = geodesics(spline, nodes[first], nodes[second], _ARC_WAYPOINTS)
    lengths = [travelled(spline(batch))[:, -1] for batch in paths.split(_PATHS_AT_ONCE)]
    upper = nodes.new_zeros(len(nodes), len(nodes))
    upper[first, second] = torch.cat(lengths)
    return upper + upper.T


def _shortest_of(spline: Spline, guesses: Tensor, waypoints: int) -> Tensor:
    """Relax the guesses `[guess, pair, node, axis]`, and keep each pair's shortest."""
    guess_count, pair_count = guesses.shape[:2]
    paths = rearrange(guesses, "guess pair node coordinate -> (guess pair) node coordinate")
    # On a curve there is nothing to relax: only the way round is in question.
    if spline.domain.ndim > 1:
        paths = _relax(spline, paths)
    paths = resample(fractions(_NODES).expand(len(paths), -1), paths, _FINE_NODES)

    covered = travelled(spline.extended(paths))
    lengths = rearrange(covered[:, -1], "(guess pair) -> guess pair", guess=guess_count)
    shortest = lengths.argmin(0) * pair_count + torch.arange(pair_count, device=paths.device)
    return resample(covered[shortest], paths[shortest], waypoints)


def _graph_routes(spline: Spline, start: Tensor, end: Tensor) -> Tensor:
    """The shortest routes over a mesh, `[pair, node, axis]`.

    Relaxing is local, so from the direct path alone it could settle on the wrong side of a hill.
    """
    ticks = max(_FEWEST_MESH_TICKS, round(_MESH_POINTS ** (1 / spline.domain.ndim)))
    mesh = rearrange(spline.mesh(ticks), "... coordinate -> (...) coordinate")
    cell = (spline.high - spline.low) / (ticks - 1)
    domain_in_cells = spline.domain.scaled(cell)
    embedded_mesh = domain_in_cells.embed(mesh / cell)

    def cells_to_mesh(coordinates: Tensor) -> Tensor:
        return torch.cdist(domain_in_cells.embed(coordinates / cell), embedded_mesh)

    walks = _shortest_walks(
        points=spline.extended(mesh),
        edges=(cells_to_mesh(mesh) < _EDGE_REACH).triu(1).nonzero(),
        sources=cells_to_mesh(start).argmin(1),
        targets=cells_to_mesh(end).argmin(1),
    )
    corners = torch.cat([start[:, None], mesh[walks], end[:, None]], dim=1)

    # Adding up the moves takes a route across a circle's seam without a jump.
    previous_corners = torch.cat([corners[:, :1], corners[:, :-1]], dim=1)
    routes = start[:, None] + spline.domain.difference(previous_corners, corners).cumsum(1)
    return resample(travelled(spline.extended(routes)), routes, _NODES)


def _shortest_walks(points: Tensor, edges: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """The indices `[pair, step]` of the points on each shortest walk along edges `[edge, 2]`.

    A walk that needs fewer steps than the longest one waits at its source.
    """
    # SciPy is slow to import, and `import manifold_steer` should be quick.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import dijkstra

    # A sparse graph would read a length of zero as no edge.
    lengths = (points[edges[:, 0]] - points[edges[:, 1]]).norm(dim=1) + 1e-12
    # Before version 1.15, SciPy's graph searches take only 32-bit indices.
    tails, heads = edges.numpy().astype(np.int32).T
    graph = coo_array((lengths.numpy(), (tails, heads)), shape=(len(points), len(points)))
    distinct_sources, source_of_pair = np.unique(sources.numpy(), return_inverse=True)
    _, predecessors = dijkstra(
        graph, directed=False, indices=distinct_sources, return_predecessors=True
    )

    backwards = [targets.numpy()]
    while True:
        previous = predecessors[source_of_pair, backwards[-1]]
        at_source = previous < 0
        if at_source.all():
            return torch.from_numpy(np.stack(backwards[::-1], axis=1))
        backwards.append(np.where(at_source, backwards[-1], previous))


def _relax(spline: Spline, paths: Tensor) -> Tensor:
    """Minimise the energy of paths `[path, node, axis]` by Levenberg-Marquardt, with ends fixed."""
    paths = paths.clone()
    points, slopes = spline.with_slopes(paths)
    energy = _energy(points)
    damping = torch.full_like(energy, _FIRST_DAMPING)
    active = torch.arange(len(paths), device=paths.device)

    for _ in range(_MOST_STEPS):
        trial = paths[active]
        step = _damped_step(spline, trial, points[active], slopes[active], damping[active])
        trial[:, 1:-1] = spline.clamp(trial[:, 1:-1] + step)
        trial_points, trial_slopes = spline.with_slopes(trial)

        before, after = energy[active], _energy(trial_points)
        better = after < before
        improved = active[better]
        paths[improved] = trial[better]
        points[improved] = trial_points[better]
        slopes[improved] = trial_slopes[better]
        energy[improved] = after[better]
        damping[active] *= torch.where(better, _DAMPING_AFTER_SUCCESS, _DAMPING_AFTER_FAILURE)

        still_changing = (before - after).abs() > _SETTLED * before
        active = active[still_changing & (damping[active] < _MOST_DAMPING)]
        if len(active) == 0:
            break
    return paths


def _energy(points: Tensor) -> Tensor:
    """Each path's sum of squared steps, which is least on the shortest path at an even pace."""
    return points.diff(dim=1).square().sum(dim=(1, 2))


def _damped_step(
    spline: Spline, paths: Tensor, points: Tensor, slopes: Tensor, damping: Tensor
) -> Tensor:
    """One Levenberg-Marquardt step for the inner nodes of each path, `[path, node, axis]`."""
    slopes = slopes[:, 1:-1]
    path_count, node_count, axis_count, _ = slopes.shape
    towards_neighbours = points.diff(n=2, dim=1)
    pull = (slopes * towards_neighbours[:, :, None]).sum(-1)
    # An axis that is pressed against an end of its range takes no part.
    free = spline.can_move(paths[:, 1:-1], pull)
    slopes = slopes * free[..., None]

    # A node is tied only to itself and to its two neighbours.
    node = torch.arange(node_count, device=paths.device)
    coupling = -slopes[:, :-1] @ slopes[:, 1:].mT
    blocks = paths.new_zeros(path_count, node_count, node_count, axis_count, axis_count)
    blocks[:, node, node] = 2 * slopes @ slopes.mT
    blocks[:, node[:-1], node[1:]] = coupling
    blocks[:, node[1:], node[:-1]] = coupling.mT
    system = rearrange(
        blocks,
        "path node node2 coordinate coordinate2 -> path (node coordinate) (node2 coordinate2)",
    )
    diagonal = system.diagonal(dim1=1, dim2=2)
    diagonal += damping[:, None] * diagonal + 1e-30

    # Where a factorisation fails the step is useless, so it is rejected and the damping grows.
    factor, _ = torch.linalg.cholesky_ex(system)
    right_side = rearrange(pull * free, "path node coordinate -> path (node coordinate) 1")
    step = torch.cholesky_solve(right_side, factor).nan_to_num()
    return rearrange(step, "path (node coordinate) 1 -> path node coordinate", node=node_count)
