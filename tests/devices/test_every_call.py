"""Every public call, on every family of model, gives the CPU's answer on each pretend device."""

import inspect
import re
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import dials
import numpy as np
import pandas as pd
import pretend
import pytest
import torch
from families import FAMILIES

import manifold_steer as ms
from manifold_steer.evaluation.baselines import BASELINES
from manifold_steer.manifolds.paths import PATHS
from manifold_steer.manifolds.writes import PINNING, WRITES

SETUPS = ["two GPUs", "MPS", "CUDA by default"]


@contextmanager
def placed(family, setup):
    """Put a model on the pretend devices, and give the device on which its inputs belong."""
    with pretend.gpus(default="cuda" if setup == "CUDA by default" else None):
        if setup == "two GPUs":
            family.spread()
        else:
            family.to("mps" if setup == "MPS" else "cuda")
        family.module.uses_default_device = setup == "CUDA by default"
        yield next(family.module.parameters()).device


def any_model(family, device, folder):
    """What each call that serves all models gives, by name."""
    model, concept, inputs = family.wrap(), family.concept(), family.inputs
    manifold = ms.fit(model, concept, family.layer, rank=4)
    manifold = ms.load(manifold.save(folder / "manifold.safetensors"))
    start, end = manifold.values[1], manifold.values[3]
    found = {"fit": manifold.centroids, "features": ms.features(model, inputs)}

    is_span = any(site.is_span for site in manifold.sites)
    for write in [x for x in WRITES if not (is_span and x in PINNING)]:
        run = ms.steer(model, manifold, inputs, None, end, write=write, waypoints=3)
        found[f"steer {write}"] = run.outputs, run.reached, run.engine == "replay"
        with ms.steering(model, manifold, to=end, write=write), torch.no_grad():
            found[f"steering {write}"] = family.call(device).cpu()

    activations = manifold.point([start, end]).to(device)
    found["write"] = manifold.write(activations, to=end, write="shift").cpu()
    found["locate"] = manifold.locate(activations).cpu()

    pullback = ms.Pullback(targets=3, controls=3, steps=2)
    run = ms.steer(model, manifold, inputs, start, end, path=pullback, waypoints=3)
    run.plot()
    found["pullback"] = run.outputs
    found["compare"] = ms.compare(model, manifold, inputs, pairs=[(start, end)], waypoints=3).table
    return found


def language_model(family, device, folder):
    model, concept = family.wrap(), family.concept()
    scan = ms.scan(model, concept, rank=4)
    scan.save(folder / "scan.html")
    days = ms.fit(model, concept, [0, 2], rank=4)
    tuned = ms.tune(model, ms.fit(model, concept, 1, rank=4), concept, penalties=[0.1], steps=1)
    numbers = ms.Concept([(f"{x} {n}", n) for x in family.inputs for n in (10, 11, 12, 100)])
    numbers = ms.fit(model, numbers, 1, rank=2)
    paths = [path for path in (*PATHS, *BASELINES) if path.name not in ("pullback", "probe")]
    comparison = ms.compare(model, tuned, paths=paths, pairs=5, waypoints=3, prompts=4)
    comparison.save(folder / "comparison.html")
    found = {
        "every path": comparison.table,
        "scan": scan.table,
        "tune": tuned.point(tuned.values),
        "isometry": ms.isometry(days).table,
        "two layers": ms.steer(model, days, family.inputs, 0, 2, waypoints=3).probs,
        "two tokens": ms.steer(model, numbers, family.inputs, 10, 12, waypoints=3).probs,
    }
    with ms.steering(model, [days, numbers], to=["Friday", 11]):
        found["two concepts"] = family.call(device).cpu()
    with ms.steering(model, days, to="Friday", positions="all"):
        found["every token"] = family.call(device).cpu()
        found["features inside"] = ms.features(model, family.inputs, position="all")
    return found


def texts(family, device, folder):
    model, prompts = family.wrap(), family.inputs
    levels = ms.fit(model, dials.levels(), layer=[1, 2], fluency=3)
    levels = ms.load(levels.save(folder / "levels.safetensors"))
    ring = ms.fit(model, dials.ring(), fluency=3)
    days = ms.fit(model, family.concept(), 1, rank=4)
    comparison = ms.compare(model, levels, prompts, samples=1, generation=dials.GREEDY)
    comparison.save(folder / "levels.html")
    levels.export(folder / "levels.gguf", to=3)
    reading = ms.read(model, levels, prompts)
    reading.plot()
    found = {
        "compare": comparison.table,
        "read": pd.DataFrame(reading),
        "sample": ms.generate(model, levels, prompts, [1, 3], max_new_tokens=3),
        "two": ms.generate(model, [levels, ring], prompts, [(1, "night")], **dials.GREEDY),
        "days": ms.generate(model, days, prompts, "Friday", **dials.GREEDY),
        "tune": ms.tune(model, levels, dials.levels(), steps=1).point([1, 3]),
    }
    with ms.steering(model, levels, to=3):
        found["steering"] = family.call(device).cpu()
    return found


def forecaster(family, device, folder):
    model, size = family.wrap(), {"length": 64, "steps": 12, "samples": 64, "layers": [2]}
    phase = ms.fit(model, family.concept(), family.layer, rank=4)
    moved = ms.move(model, phase, family.inputs[0].to(device), by=1.0, waypoints=3)
    dates = pd.date_range("2020-01-01", periods=400, freq="h")
    hourly = pd.Series(np.sin(np.arange(400) * 2 * np.pi / 24), index=dates)
    season = ms.fit(model, ms.Concept.from_series(hourly, period=24), family.layer, rank=4)
    later = ms.move(model, season, hourly, later=3, waypoints=3)
    moved.save(folder / "move.html")
    survey = ms.sweep(model, "phase", **size)
    survey.save(folder / "sweep.html")
    tracker = ms.track({1: model}, folder / "track.jsonl", "phase", **size)
    return {
        "move": moved.after,
        "later": later.after,
        "sweep": survey.table,
        "track": tracker.table,
    }


def no_model(family, device, folder):
    angles = torch.linspace(0, 6, 40, device=device)
    points = torch.stack([angles.cos(), angles.sin(), angles / 10], dim=1)
    return {"score": ms.score(points, angles), "discover": ms.discover(points).period}


QUICK = [("llama", any_model), ("module", no_model)]
SLOW = [
    *((name, any_model) for name in FAMILIES if name != "llama"),
    ("llama", language_model),
    ("llama", texts),
    ("chronos", forecaster),
]
CASES = [
    pytest.param(name, calls, id=f"{name}-{calls.__name__}", marks=marks)
    for cases, marks in [(QUICK, ()), (SLOW, pytest.mark.slow)]
    for name, calls in cases
]


def test_no_public_function_is_left_out():
    functions = {name for name in ms.__all__ if inspect.isfunction(getattr(ms, name))}
    called = set(re.findall(r"ms\.(\w+)\(", Path(__file__).read_text("utf-8")))
    assert functions - called == {"alone", "data_parallel", "wrap"}  # each family calls `wrap`


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    return cache(lambda name, calls: calls(FAMILIES[name](), "cpu", tmp_path_factory.mktemp("cpu")))


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize(("name", "calls"), CASES)
def test_the_calls_give_the_cpus_answers(name, calls, setup, on_cpu, tmp_path):
    family = FAMILIES[name]()
    with placed(family, setup) as device:
        found = calls(family, device, tmp_path)
    for call, expected in on_cpu(name, calls).items():
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(found[call], expected, rtol=1e-2, atol=1e-3, obj=call)
        else:
            torch.testing.assert_close(
                found[call], expected, rtol=1e-3, atol=1e-4, msg=lambda text, x=call: f"{x}: {text}"
            )
