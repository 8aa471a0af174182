"""Steer real forecasters on synthetic series, and print tables for docs/results.md.

python benchmarks/forecasters.py [MODEL ...] [--parts following writes] [--layer N]
"""

import argparse
import math

import pandas as pd
import torch

import manifold_steer as ms
from manifold_steer.signals import estimate, factors

MODELS = ["amazon/chronos-bolt-tiny", "amazon/chronos-2", "google/timesfm-2.5-200m-pytorch"]
# Each factor's sweep, the unit of its error, and how many of those make one coordinate.
FACTORS = {
    "phase": (factors.phase, "°", math.degrees(1)),
    "frequency": (factors.frequency, "%", 100),
    "slope": (factors.slope, "", 1),
    "torus": (factors.torus, "°", math.degrees(1)),
}
INPUTS = 8
WAYPOINTS = 13
TURN = 3.0  # radians


def mean_error(run, truth=None):
    """For each axis, from the forecasts to the command, or else to the truth `[input, axis]`."""
    asked = run.route.coordinates if truth is None else truth[:, None]
    found = run.manifold.expressed(run.results)
    return run.manifold.space.domain.difference(asked, found).abs().mean(dim=(0, 1))


def in_degrees(radians):
    return f"{math.degrees(radians):.1f}°"


def turn(model, manifold, series, start, **options):
    return ms.steer(model, manifold, series, start, start + TURN, waypoints=WAYPOINTS, **options)


def following_a_phase(model, sweep, manifold, angles):
    rows = {}
    for path in ("manifold", "linear"):
        run = turn(model, manifold, sweep.at(angles), angles, path=path)
        amplitudes = estimate(run.outputs.flatten(0, 1), sweep.about)["amplitude"]
        least = amplitudes.min() / sweep.about["sines"]["sine"]["amplitude"]
        rows[f"phase error and least amplitude, {path}"] = (
            f"{in_degrees(mean_error(run))}, {least:.0%}"
        )

    trending = sweep.at(angles, pinned={"linear_trend_slope": 2})
    unmoved = ms.move(model, manifold, trending, by=0).values()
    levels = torch.stack([moved.before.mean() for moved in unmoved])
    for write in ("subspace", "transport", "shift", "full"):
        run = turn(model, manifold, trending, angles, write=write)
        kept = (run.outputs.mean(dim=-1) / levels[:, None]).mean()
        rows[f"under a trend: phase error and level kept, {write}"] = (
            f"{in_degrees(mean_error(run))}, {kept:.0%}"
        )
    return rows


def following_a_frequency(model, sweep, manifold, shares):
    low, high = sweep.coordinates.aminmax()
    series = sweep.at(torch.lerp(low, high, shares))
    rows = {}
    for path in ("manifold", "linear"):
        run = ms.steer(model, manifold, series, low, high, path, waypoints=WAYPOINTS)
        rows[f"frequency error, {path}"] = f"{float(mean_error(run)):.1%}"
    return rows


def following_on_a_torus(model, sweep, manifold, angles):
    run = turn(model, manifold, sweep.at(angles), angles[:, 0], axis=0)
    moved, held = mean_error(run)[0], mean_error(run, angles)[1]
    return {"torus: error of the moved and held phase": f"{in_degrees(moved)}, {in_degrees(held)}"}


def following(model, fitted):
    """Fresh noisy series at random places, each moved from its own place."""
    shares = torch.rand(INPUTS, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    angles = math.tau * shares
    rows = following_a_phase(model, *fitted["phase"], angles[:, 0])
    rows |= following_a_frequency(model, *fitted["frequency"], shares[:, 0])
    rows |= following_on_a_torus(model, *fitted["torus"], angles)
    for factor, (_, manifold) in fitted.items():
        rows[f"unsteered accuracy, {factor}"] = f"{manifold.task.accuracy:.0%}"
    return pd.Series(rows)


def writes(model, fitted):
    """Each row of `compare` for each factor, on the sweep's held-out series."""
    rows = {}
    for factor, (_, manifold) in fitted.items():
        _, unit, scale = FACTORS[factor]
        table = ms.compare(model, manifold, pairs=5, waypoints=5).table
        for path, scores in table.iterrows():
            error = f"{scale * scores.position_error:.2f}{unit}"
            rows[factor, path] = f"{error} at a distance of {scores.distance:.2f}"
    return pd.Series(rows)


def main():
    parts = {"following": following, "writes": writes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--layer", type=int, help="by default the middle block")
    options = parser.parse_args()

    for name in options.models:
        model = ms.wrap(name)
        layer = model.depth // 2 if options.layer is None else options.layer
        fitted = {}
        for factor, (make_sweep, _, _) in FACTORS.items():
            sweep = make_sweep()
            fitted[factor] = sweep, ms.fit(model, sweep, layer)
        print(f"\n{name}, layer {layer}")
        for part in options.parts:
            print(parts[part](model, fitted).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
