"""Files that 625c321 saved open, and steer as they did there."""

import shutil
from pathlib import Path

import pytest
import torch
import toy
from safetensors.torch import load_file
from torch.testing import assert_close

import manifold_steer as ms

DATA = Path(__file__).parents[1] / "data" / "625c321"
ENDS = {
    "curve": (0, 3),
    "marked": (0, 3),
    "tuned": (0, 3),
    "continuous": (3, 11),
    "surface": ((0, 0), (2, 1)),
    "forecaster": (0, 2),
    "world": (-0.6, 0),
}


def model_of(kind, tiny):
    if kind == "surface":
        return toy.world((3, 4), ("line", "circle"))[0]
    if kind == "forecaster":
        pytest.importorskip("chronos")
        return "amazon/chronos-bolt-tiny"
    if kind == "world":
        pytest.importorskip("gymnasium")
        return ms.worlds.WorldModel(ms.worlds.empty_scene()).eval()
    return tiny


@pytest.mark.parametrize("kind", ENDS)
def test_a_manifold_steers_as_it_did_and_again_once_saved_anew(kind, tiny, tmp_path):
    model, expected = model_of(kind, tiny), load_file(DATA / "outputs.safetensors")[kind]
    old = ms.load(DATA / f"{kind}.safetensors")
    for manifold in (old, ms.load(old.save(tmp_path / "again.safetensors"))):
        run = ms.steer(model, manifold, [manifold.held_out[0][0]], *ENDS[kind], waypoints=3)
        assert_close(run.results["behavior"], expected, atol=1e-4 * expected.max(), rtol=1e-3)
        assert (manifold.tuning is not None) == (kind == "tuned")
    assert ms.compare(model, old, pairs=2, waypoints=3, prompts=1, paths=["manifold"]).verdict


def test_a_trackers_log_is_taken_up(tmp_path):
    path = shutil.copy(DATA / "tracker.jsonl", tmp_path)
    options = {"length": 64, "steps": 16, "samples": 64, "about": {"lr": 0.1}}
    tracker = ms.Tracker(path, ["linear_trend_slope", "phase"], **options)
    torch.manual_seed(0)
    tracker.record(torch.nn.Sequential(torch.nn.Linear(64, 8), torch.nn.Tanh()), 20)
    assert tracker.steps == [0, 10, 20]
    then, now = (tracker.table.query(f"step == {step}") for step in (0, 20))
    assert list(then.columns) == list(now.columns)
    for score in ("order", "probe_r2", "trustworthiness"):
        assert now[score].tolist() == pytest.approx(then[score].tolist(), abs=1e-4, nan_ok=True)
