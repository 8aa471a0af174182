"""Shortest paths on a spline: the right route from a graph, then relaxed to the exact curve."""

import torch
from torch import Tensor

from manifold_steer.geometry.domain import Direction
from manifold_steer.geometry.nearest import tangents
from manifold_steer.geometry.paths import fractions, resample, straight, travelled
from manifold_steer.geometry.spline import Spline

_NODES = 49  # on a path while it relaxes


def geodesics(
    spline: Spline, start: Tensor, end: Tensor, waypoints: int, direction: Direction = "shortest"
) -> Tensor:
    """Coordinates `[pair, waypoint, axis]` of the shortest paths, at constant speed.

    With a direction, it is the shortest path that goes that way round.
    """
    u = straight(spline.domain, start, end, _NODES, direction)
    spline(u[:, [0, -1]])  # refuses ends outside the fitted range
    guesses = [u, _graph_routes(spline, start, end)] if direction == "shortest" else [u]
    found = []
    for batch in zip(*(guess.split(256) for guess in guesses), strict=True):
        u = torch.cat(batch)
        if spline.domain.ndim > 1:  # on a curve, only the way round is in question
            u = _relax(spline, u)
        u = resample(fractions(_NODES).expand(len(u), -1), u, 8 * (_NODES - 1) + 1)
        lengths = travelled(spline.extended(u))
        best = lengths[:, -1].unflatten(0, (len(batch), -1)).argmin(0)
        rows = best * len(best) + torch.arange(len(best))
        found.append(resample(lengths[rows], u[rows], waypoints))
    return torch.cat(found)


def arc_lengths(spline: Spline, nodes: Tensor) -> Tensor:
    """Geodesic distances `[node, node]` between all of the coordinates `[node, axis]`."""
    i, j = torch.triu_indices(len(nodes), len(nodes), 1)
    paths = geodesics(spline, nodes[i], nodes[j], 151)
    lengths = nodes.new_zeros(len(nodes), len(nodes))
    lengths[i, j] = torch.cat([travelled(spline(u))[:, -1] for u in paths.split(256)])
    return lengths + lengths.T


def _graph_routes(spline: Spline, start: Tensor, end: Tensor) -> Tensor:
    """Dijkstra over a mesh, so that the search is not trapped on the wrong side of a hill."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import dijkstra

    domain, size = spline.domain, max(5, round(1200 ** (1 / spline.domain.ndim)))
    cell = (spline.high - spline.low) / (size - 1)
    mesh = spline.mesh(size).flatten(0, -2)

    def cells_from(u: Tensor) -> Tensor:
        embed = domain.scaled(cell).embed
        return torch.cdist(embed(u / cell), embed(mesh / cell))

    a, b = (cells_from(mesh) < 2.3).triu(1).nonzero().T
    points = spline.extended(mesh)
    weights = (points[a] - points[b]).norm(dim=1) + 1e-12
    graph = coo_array((weights.numpy(), (a.numpy(), b.numpy())), shape=(len(mesh),) * 2)
    sources, source = cells_from(start).argmin(1).unique(return_inverse=True)
    _, previous = dijkstra(graph, directed=False, indices=sources.numpy(), return_predecessors=True)

    walk = [cells_from(end).argmin(1)]
    while ((back := torch.from_numpy(previous)[source, walk[-1]].long()) >= 0).any():
        walk.append(torch.where(back >= 0, back, walk[-1]))
    u = torch.cat([start[:, None], mesh[torch.stack(walk[::-1], dim=1)], end[:, None]], dim=1)
    moves = domain.difference(torch.cat([u[:, :1], u[:, :-1]], dim=1), u)
    u = start[:, None] + moves.cumsum(1)
    return resample(travelled(spline.extended(u)), u, _NODES)


def _relax(spline: Spline, u: Tensor) -> Tensor:
    """Minimise each path's sum of squared steps by Levenberg-Marquardt, with its ends fixed."""
    u, ndim, inner = u.clone(), u.shape[-1], torch.arange(_NODES - 2)
    points = spline.extended(u)
    energy = points.diff(dim=1).square().sum((1, 2))
    damping, rows = torch.full_like(energy, 1e-3), torch.arange(len(u))
    for _ in range(60):
        here, at = u[rows, 1:-1], points[rows]
        slopes = tangents(spline, spline.extended, here, at[:, 1:-1])  # [path, node, axis, dim]
        pull = (slopes * at.diff(n=2, dim=1)[:, :, None]).sum(-1)
        free = spline.clamp(here + 1e-9 * (spline.high - spline.low) * pull.sign()) != here
        slopes = slopes * free[..., None]
        system = u.new_zeros(len(rows), len(inner), len(inner), ndim, ndim)
        system[:, inner, inner] = 2 * slopes @ slopes.mT
        system[:, inner[:-1], inner[1:]] = coupling = -slopes[:, :-1] @ slopes[:, 1:].mT
        system[:, inner[1:], inner[:-1]] = coupling.mT
        system = system.transpose(2, 3).flatten(3).flatten(1, 2)
        diagonal = system.diagonal(0, 1, 2)
        diagonal += damping[rows, None] * diagonal + 1e-30
        factor, _ = torch.linalg.cholesky_ex(system)
        step = torch.cholesky_solve((pull * free).flatten(1)[..., None], factor).view_as(here)

        tried = u[rows]
        tried[:, 1:-1] = spline.clamp(here + step.nan_to_num())
        there = spline.extended(tried)
        before, after = energy[rows], there.diff(dim=1).square().sum((1, 2))
        better = after < before
        u[rows[better]], points[rows[better]] = tried[better], there[better]
        energy[rows[better]] = after[better]
        damping[rows] *= torch.where(better, 0.3, 8.0)
        rows = rows[((before - after).abs() > 1e-5 * before) & (damping[rows] < 1e3)]
        if not len(rows):
            break
    return u
