"""The world model's figures in docs/results.md: python benchmarks/world.py [SECTION ...]

The sections are the functions in `SECTIONS`. Models that are not in the cache are trained first, so
with an empty XDG_CACHE_HOME, `command` times a first run.
"""

import os
import subprocess
import sys
import tempfile
from functools import cache

import pandas as pd
import torch
from sklearn.linear_model import Ridge

import manifold_steer as ms
from manifold_steer import worlds

SEEDS = (0, 1, 2)


@cache
def fitted(seed: int, residual: str = "scene") -> tuple[worlds.WorldModel, ms.Manifold]:
    model = worlds.mountain_car(seed, residual=residual, device="cpu")
    return model, ms.fit(model, worlds.position(seed=seed), "encoder")


def command() -> pd.DataFrame:
    """Seconds for `manifold-steer world`, from start to exit."""
    with tempfile.TemporaryDirectory() as folder:
        before = os.times()
        subprocess.run(["manifold-steer", "world"], cwd=folder, check=True, capture_output=True)
        _, _, user, system, wall = (b - a for a, b in zip(before, os.times(), strict=True))
    return pd.DataFrame([{"cpu": user + system, "wall": wall}])


@torch.no_grad()
def prediction() -> pd.DataFrame:
    """Next-frame squared error as a share of copying's, and a ridge probe of the encoder."""
    rows = {}
    for seed in SEEDS:
        model, episodes = worlds.mountain_car(seed, device="cpu"), worlds.unseen(10, seed=seed)
        error, copying, latents = 0.0, 0.0, []
        for episode in episodes:
            frames = worlds.as_float(worlds.render(episode.positions))
            predicted, _ = model(frames[None, :-1], episode.actions[None, :-1])
            error += float((predicted[0].clamp(0, 1) - frames[1:]).square().sum())
            copying += float(frames.diff(dim=0).square().sum())
            latents.append(model.encoder(frames))
        inputs, labels = zip(*worlds.position(seed=seed).examples, strict=True)
        probe = Ridge().fit(ms.features(model, inputs, ["encoder"])["encoder"], labels)
        r2 = probe.score(torch.cat(latents), torch.cat([e.positions for e in episodes]))
        rows[seed] = {"error_over_copying": error / copying, "probe_r2": r2}
    return pd.DataFrame(rows).T


def steering() -> pd.DataFrame:
    """Position error from pixels over 30 far pairs; then the one strip from -0.4 to 0.4."""
    rows = {}
    for seed, residual in [*((seed, "scene") for seed in SEEDS), (0, "frame")]:
        model, manifold = fitted(seed, residual)
        for watched in (1, 4):
            inputs = list(worlds.clips(worlds.unseen(seed=seed), 8, watched, seed=seed))
            pairs = worlds.far_pairs(manifold, seed=seed)
            paths = ["manifold", "linear", "norm-matched"]
            table = ms.compare(
                model, manifold, inputs, paths=paths, pairs=pairs, waypoints=20
            ).table
            row = table["position_error"].to_dict()
            row["ratio"] = row["linear"] / row["manifold"]
            for path in paths[:2]:
                run = ms.steer(model, manifold, inputs, -0.4, 0.4, path, waypoints=20)
                moves = run.reached.diff()  # a steady car moves 0.8 / 19 = 0.042 each time
                row[f"{path}_least_move"], row[f"{path}_most_move"] = map(float, moves.aminmax())
                row[f"{path}_least_sharp"] = float(run.results["sharpness"].min())
            rows[residual, seed, watched] = row
    return pd.DataFrame(rows).T.rename_axis(["decoder", "seed", "frames"])


def velocity() -> pd.DataFrame:
    """Set each unseen clip's velocity to -0.02 and to 0.02, and roll six frames forward."""
    rows = {}
    for seed in SEEDS:
        model, concept = (
            worlds.mountain_car(seed, device="cpu"),
            worlds.position_velocity(seed=seed),
        )
        surface = ms.fit(model, concept, "state")
        clips = worlds.clips(worlds.unseen(seed=seed), 100, 3, seed=seed)
        coast = torch.tensor([1])
        inputs = [(clip.frames, torch.cat([clip.actions, coast])) for clip in clips]
        natural = worlds.car_position(model(clips.frames, clips.actions)[0][:, -1].detach())
        right, shifts = [], []
        for clip, start in zip(inputs, natural, strict=True):
            try:
                run = ms.steer(model, surface, [clip], -0.02, 0.02, axis="velocity", waypoints=2)
            except ValueError as error:
                if "far from every" not in str(error):
                    raise
                continue
            places = worlds.car_position(run.outputs)[0]  # [velocity, step]
            right.append(bool(places[0, -1] < places[0, 0] and places[1, -1] > places[1, 0]))
            shifts.append((places[:, 0] - start).abs())
        rows[seed] = {
            "refused": len(inputs) - len(right),
            "both_ways_right": sum(right),
            "of": len(right),
            "start_shift_mean": float(torch.cat(shifts).mean()),
            "start_shift_most": float(torch.cat(shifts).max()),
        }
    return pd.DataFrame(rows).T.rename_axis("seed")


def stages() -> pd.DataFrame:
    """Position and velocity at each stage, as means over the seeds."""
    tables = [
        worlds.stages(worlds.mountain_car(seed, device="cpu"), worlds.position_velocity(seed=100))
        for seed in SEEDS  # the concept's episodes are those of another seed, so unseen
    ]
    return sum(tables) / len(tables)


def isometry() -> pd.DataFrame:
    """Over 50 anchors, with the paper's behavior and with that read from pixels."""
    tables = {}
    for seed in SEEDS:
        model, manifold = fitted(seed)
        paper = ms.fit(worlds.beliefs(model, manifold), worlds.position(seed=seed), "encoder")
        tables["softmax", seed] = ms.isometry(paper).table
        tables["pixels", seed] = ms.isometry(manifold).table
    return pd.concat(tables, names=["behavior", "seed"]).groupby(["behavior", "centroids"]).mean()


def pullback() -> pd.DataFrame:
    """The paper's settings (100 bins, 31 controls) and ours (400, 16). Seed 0 sweeps alpha."""
    tables = {}
    for seed in SEEDS:
        model, manifold = fitted(seed)
        believing, concept = worlds.beliefs(model, manifold), worlds.position(seed=seed)
        for bins, controls in ((100, 31), (400, 16)):
            paper = ms.fit(believing, concept, "encoder", bins=bins)
            alphas = (0, 2, 5, 10, 50) if (seed, bins) == (0, 400) else (50,)
            tables[bins, seed] = summary(
                worlds.pullback_sweep(
                    model, believing, paper, alphas=alphas, controls=controls, seed=seed
                )
            )
    return pd.concat(tables, names=["bins", "seed"])


def pixel_pullback() -> pd.DataFrame:
    """The pullback through the decoder, to behavior read from pixels: seed 0, 5 pairs."""
    model, manifold = fitted(0)
    return summary(worlds.pullback_sweep(model, model, manifold, alphas=(50,), pairs=5))


def summary(table: pd.DataFrame) -> pd.DataFrame:
    nearer = table["to_spline"].lt(table["to_spline"]["linear"], level="pair")
    means = table.groupby("path", sort=False).mean()
    return means.assign(nearer_than_chord=nearer.groupby("path").sum())


SECTIONS = (command, prediction, steering, velocity, stages, isometry, pullback, pixel_pullback)


if __name__ == "__main__":
    sections = {f.__name__: f for f in SECTIONS}
    for name in sys.argv[1:] or sections:
        table = sections[name]().to_string(float_format="{:.4f}".format)
        print(f"\n{name}: {sections[name].__doc__}\n{table}", flush=True)
