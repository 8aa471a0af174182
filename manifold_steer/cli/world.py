"""`manifold-steer world`."""

from pathlib import Path

import manifold_steer as ms
from manifold_steer.files import check_output


def world(*, seed: int = 0, device: str | None = None, out: Path = Path("world.html")) -> None:
    """Steer the car in a Mountain Car world model, which the first run trains and caches.

    Args:
        seed: Of the model and its episodes.
        device: Such as cpu or cuda:0. By default the GPU, if there is one.
        out: An .html file.
    """
    path = check_output(out, ".html")
    from manifold_steer.worlds.tour import tour

    result = tour(ms.worlds.mountain_car(seed, device=device), path, seed=seed)
    print(f"{result}\n\nWrote {path}")
