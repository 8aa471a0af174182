"""The paths that can be asked for by name. `evaluation.baselines` has those for `compare` alone."""

from collections.abc import Iterable
from typing import Literal

from manifold_steer.manifolds.paths.along import Along
from manifold_steer.manifolds.paths.base import Path, Route, Trip
from manifold_steer.manifolds.paths.geodesic import Geodesic
from manifold_steer.manifolds.paths.linear import Linear
from manifold_steer.manifolds.paths.polyline import Polyline
from manifold_steer.manifolds.paths.pullback import Pullback
from manifold_steer.manifolds.paths.transported import Transported

__all__ = ["PATHS", "Path", "PathName", "Pullback", "Route", "Trip", "find_path"]

PathName = Literal["manifold", "linear", "polyline", "geodesic", "pullback", "transport"]
PATHS = (Along(), Linear(), Polyline(), Geodesic(), Pullback(), Transported())


def find_path(path: str | Path, known: Iterable[Path] = PATHS) -> Path:
    """The path itself, or the known one of that name."""
    if isinstance(path, Path):
        return path
    by_name = {candidate.name: candidate for candidate in known}
    if path not in by_name:
        raise ValueError(f"Unknown path {path!r}: choose {', '.join(by_name)}, or pass a Path.")
    return by_name[path]
