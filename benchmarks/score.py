"""Time `score` against plain SciPy, and measure its memory: python benchmarks/score.py"""

import resource
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr

from manifold_steer.clouds.scores import score

K = 8


def curve(u: np.ndarray) -> np.ndarray:
    """A noisy closed curve in 64 dimensions, of period 1."""
    harmonics = np.arange(1, 33)
    waves = np.exp(2j * np.pi * u[:, None] * harmonics) / harmonics**2
    return waves.view(float) + np.random.default_rng(0).normal(0, 1e-4, (len(u), 64))


def scipy_spearmans(points: np.ndarray, u: np.ndarray, period: float | None) -> tuple[float, float]:
    latent, linear = pdist(u[:, None]), pdist(points)
    if period:
        latent = np.minimum(latent, period - latent)
    square = squareform(linear)
    i, j = np.repeat(np.arange(len(u)), K), square.argpartition(K)[:, : K + 1]
    j = j[j != np.arange(len(u))[:, None]]
    geodesic = shortest_path(csr_array((square[i, j], (i, j))), directed=False)
    return spearmanr(latent, linear)[0], spearmanr(latent, squareform(geodesic, checks=False))[0]


def calls(n: int, domain: str) -> tuple[Callable, Callable]:
    period = 1.0 if domain == "circle" else None
    both = np.arange(2 * n) / (2 * n) * (period or 0.5)
    u, between = both[::2], both[1::2]
    points, validation = curve(u), (curve(between), between)
    return (
        lambda: scipy_spearmans(points, u, period),
        lambda: score(points, u, domain, period, validation=validation, k=K),
    )


def seconds(call: Callable) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def rows() -> Iterator[tuple[str, str, float, float]]:
    """What, the baseline's name, its seconds, and ours; the best of five turns each."""
    for domain in ("line", "circle"):
        baseline, ours = calls(1024, domain)
        found = ours()
        keys = ("spearman_latent_vs_linear", "spearman_latent_vs_geodesic")
        np.testing.assert_allclose([found[key] for key in keys], baseline(), atol=1e-6)
        best = np.min([(seconds(baseline), seconds(ours)) for _ in range(5)], axis=0)
        what = f"every score of a {domain}, 1,024 points in 64 dimensions"
        yield what, "SciPy, two Spearman scores", float(best[0]), float(best[1])


if __name__ == "__main__":
    for what, name, theirs, ours in rows():
        print(f"{what}: {ours:.3f} s; {name}: {theirs:.3f} s; ratio {ours / theirs:.2f}")
    # The peak only ever rises, and the larger cloud, whose pairs are sampled, needs less memory.
    for count in (20_000, 10_000):
        start = time.process_time()
        calls(count, "line")[1]()
        took = time.process_time() - start
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
        print(f"{count:,} points: {took:.0f} s, and the whole process peaks at {peak:.2f} GB")
