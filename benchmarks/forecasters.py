"""Steer real forecasters, and print the tables of docs/forecasters.md.

python benchmarks/forecasters.py [MODEL ...] [--parts targets writes] [--layer N]
"""

import argparse
import math

import pandas as pd
import torch

import manifold_steer as ms
from manifold_steer.signals import factors
from manifold_steer.signals.readouts import estimate

MODELS = ["amazon/chronos-bolt-tiny", "amazon/chronos-2", "google/timesfm-2.5-200m-pytorch"]
FACTORS = {
    "phase": (factors.phase, "°", math.degrees(1)),
    "frequency": (factors.frequency, "%", 100),
    "slope": (factors.slope, "", 1),
    "torus": (factors.torus, "°", math.degrees(1)),
}
INPUTS, WAYPOINTS, TURN = 8, 13, 3.0


def writes(model, fitted):
    """Each factor by each write, on the sweep's held-out series."""
    rows = {}
    for factor, (_, manifold) in fitted.items():
        _, unit, scale = FACTORS[factor]
        for path, row in ms.compare(model, manifold, pairs=5, waypoints=5).table.iterrows():
            error = f"{scale * row.position_error:.2f}{unit}"
            error += f" ({scale * row.drift:.2f}{unit})" if "drift" in row else ""
            others = row[["amplitude_change", "level_change", "distance", "quantile_width"]]
            rows[factor, path] = " · ".join([f"**{error}**", *(f"{x:.2f}" for x in others)])
    return pd.Series(rows).rename_axis(["factor", "write"])


def miss(run, truth=None):
    """The mean error `[axis]`, from the command or else from the truth `[input, axis]`."""
    asked = run.route.coordinates if truth is None else truth[:, None]
    found = run.manifold.read(run.results)
    return run.manifold.space.domain.difference(asked, found).abs().mean((0, 1))


def targets(model, fitted):
    """Fresh noisy series at random places, each moved from its own place."""
    generator, found = torch.Generator().manual_seed(0), {}
    angles = math.tau * torch.rand(INPUTS, 2, generator=generator, dtype=torch.float64)

    def turned(manifold, series, **options):
        start = angles[:, 0]
        return ms.steer(
            model, manifold, series, start, start + TURN, waypoints=WAYPOINTS, **options
        )

    sweep, manifold = fitted["phase"]
    for path in ("manifold", "linear"):
        run = turned(manifold, sweep.at(angles[:, 0]), path=path)
        kept = estimate(run.outputs.flatten(0, 1), sweep.about)["amplitude"]
        kept = kept / sweep.about["sines"]["sine"]["amplitude"]
        found[f"phase error, {path}"] = f"{math.degrees(miss(run)):.2f}°"
        found[f"amplitude over the input's, {path}"] = f"{kept.min():.2f} to {kept.max():.2f}"

    trending = sweep.at(angles[:, 0], pinned={"linear_trend_slope": 2})
    level = torch.stack(
        [ms.move(model, manifold, x, by=0, waypoints=2).before.mean() for x in trending]
    )
    runs = {w: turned(manifold, trending, write=w) for w in ("subspace", "shift", "full")}
    runs["subspace of rank 8"] = turned(ms.fit(model, sweep, manifold.layer, rank=8), trending)
    for write, run in runs.items():
        kept = run.outputs.mean(-1) / level[:, None]
        found[f"with a trend: phase error, {write}"] = f"{math.degrees(miss(run)):.2f}°"
        found[f"with a trend: level kept, {write}"] = f"{kept.mean():.0%} (least {kept.min():.0%})"

    sweep, manifold = fitted["frequency"]
    low, high = sweep.coordinates.aminmax()
    series = sweep.at(torch.lerp(low, high, angles[:, 0] / math.tau))
    for path in ("manifold", "linear"):
        run = ms.steer(model, manifold, series, low, high, path, waypoints=WAYPOINTS)
        found[f"frequency error, {path}"] = f"{float(miss(run)):.2%}"

    sweep, manifold = fitted["torus"]
    run = turned(manifold, sweep.at(angles), axis=0)
    found["torus: moved phase's error"] = f"{math.degrees(miss(run)[0]):.2f}°"
    found["torus: held phase's drift"] = f"{math.degrees(miss(run, angles)[1]):.2f}°"
    for factor, (_, manifold) in fitted.items():
        found[f"unsteered accuracy, {factor}"] = f"{manifold.task.accuracy:.0%}"
    return pd.Series(found).rename_axis("measure")


def markdown(table):
    table = table.reset_index()
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def main():
    parts = {part.__name__: part for part in (targets, writes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--layer", type=int, help="by default the middle block")
    options = parser.parse_args()
    tables = {part: {} for part in options.parts}
    for name in options.models:
        model = ms.wrap(name)
        layer = model.depth // 2 if options.layer is None else options.layer
        sweeps = {factor: make() for factor, (make, _, _) in FACTORS.items()}
        fitted = {factor: (sweep, ms.fit(model, sweep, layer)) for factor, sweep in sweeps.items()}
        for part, columns in tables.items():
            columns[f"{name.split('/')[-1]}, layer {layer}"] = parts[part](model, fitted)
    print("\n\n".join(markdown(pd.DataFrame(columns)) for columns in tables.values()))


if __name__ == "__main__":
    main()
