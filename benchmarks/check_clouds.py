"""Check `score` against what the published code gives: python benchmarks/check_clouds.py FOLDER

FOLDER holds a <case>.npz for each cloud, and expected.json with each one's kind and scores.
"""

import json
import sys
from pathlib import Path

import numpy as np

from manifold_steer.clouds.scores import Scores, score

TOLERANCE = 1e-6
BOOKKEEPING = {
    *("usable_grid_points", "min_grid_point_count", "median_grid_point_count"),
    *("pca", "fiber_applicable", "k", "effective_k"),
}
DEPENDS_ON_TIES = {
    *("knn_recall_at_1", "knn_recall_at_3", "knn_recall_at_5", "trustworthiness", "continuity")
}


def errors(found: dict, expected: dict, skip: set[str]) -> dict[str, float]:
    result = {}
    for key, want in expected.items():
        if key in skip:
            continue
        got = found[int(key) if key.isdigit() else key]
        if isinstance(want, dict):
            result |= {f"{key}.{name}": e for name, e in errors(got, want, skip).items()}
        elif want is None or got is None:
            result[key] = 0.0 if want is got else np.inf
        else:
            result[key] = abs(got - want)
    return result


def flag(found: Scores) -> str | None:
    if found["spearman_latent_vs_geodesic"] is not None:
        return None
    if found["collapsed"]:
        return f"collapsed, relative spread {found['relative_spread']:.1e}"
    if found["graph_pieces"] > 1:
        return f"{found['graph_pieces']} pieces, {found['finite_pair_fraction']:.1%} reachable"
    return None


def check(folder: Path, name: str, case: dict) -> tuple[bool, str]:
    cloud = np.load(folder / f"{name}.npz")
    period = float(cloud["period"])
    found = score(
        cloud["train_features"],
        cloud["train_coordinates"],
        *(("line", None) if np.isnan(period) else ("circle", period)),
        rank=case["pca_dim"],
        validation=(cloud["val_features"], cloud["val_coordinates"]),
        k=case["geodesic_neighbors"],
    )
    if case["kind"] == "flaw":
        return flag(found) is not None, flag(found) or "not flagged"
    skip = BOOKKEEPING | (DEPENDS_ON_TIES if case["kind"] == "tied" else set())
    off = errors(found, case["metrics"], skip)
    worst = max(off, key=off.__getitem__)
    agrees = all(error <= TOLERANCE for error in off.values())
    return agrees, f"{len(off)} values, worst {off[worst]:.1e} ({worst})"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    cases = json.loads((folder / "expected.json").read_text())["cases"]
    results = {name: check(folder, name, case) for name, case in cases.items()}
    for name, (passed, detail) in results.items():
        print(f"{'ok' if passed else 'FAILED':7}{name:17}{detail}")
    sys.exit(not all(passed for passed, _ in results.values()))
