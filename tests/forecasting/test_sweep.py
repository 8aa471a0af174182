import json
import math
import random

import numpy as np
import pandas as pd
import pytest
import torch
from browser import opened
from torch import nn

import manifold_steer as ms
from manifold_steer.cli.commands import main
from manifold_steer.signals import RATE, Sweep

BOLT = "amazon/chronos-bolt-tiny"
SMALL = {"length": 64, "steps": 16, "samples": 64}


class Scale(nn.Module):
    def forward(self, h):
        return (h - h.mean(-1, keepdim=True)) / h.std(-1, keepdim=True).clamp_min(1e-6)


class Spectrum(nn.Module):
    def forward(self, h):
        return torch.fft.rfft(h).abs()


def stages():
    """Its scaling erases amplitude, and its spectrum then erases the phase of whole periods."""
    return nn.Sequential(nn.Identity(), Scale(), Spectrum())


class Restless(nn.Module):
    """It has dropout and running statistics, and draws random numbers in every mode."""

    def __init__(self, width=8):
        super().__init__()
        self.blocks = nn.Sequential(
            nn.Linear(64, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Tanh()
        )

    def forward(self, series):
        torch.rand(1), np.random.rand(), random.random()
        return self.blocks(series)


def restless(seed, width=8):
    torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)
    return Restless(width)


@pytest.fixture(scope="module")
def staged():
    phase = Sweep("sine_phase", 16, length=64, pinned={"sine_frequency_hz": RATE / 16})
    factors = {"<i>size</i>": "sine_amplitude", "=turn": phase, "slope": "linear_trend_slope"}
    return ms.sweep(stages(), factors, **SMALL)


def test_each_factor_is_lost_at_the_stage_that_erases_it(staged):
    table = staged.table.set_index(["factor", "layer"])
    assert table.loc["<i>size</i>", "collapsed"].tolist() == [False, False, True, True]
    assert table.loc["=turn", "collapsed"].tolist() == [False, False, False, True]
    line = table.loc[("<i>size</i>", 0)]
    assert line["monotone_order_score"] == 1
    assert line["endpoint_separation"] == pytest.approx(15, rel=1e-4)
    assert table.loc[("=turn", 1), "circular_order_score"] > 0.98
    assert "verdict" not in table and not staged.scans


def test_the_probe_faces_the_other_parameters_and_the_pinned_probe_does_not(staged):
    table = staged.table.set_index(["factor", "layer"])
    # With a random phase, no linear function of the samples gives a sine's amplitude.
    assert table.loc[("<i>size</i>", 0), "quadrant"] == "probe low, geometry organised"
    assert table.loc[("<i>size</i>", 0), "pinned_probe_r2"] > 0.999
    assert table.loc[("<i>size</i>", 1), "quadrant"] == "probe low, geometry collapsed"
    assert table.loc[("slope", 0), "probe_r2"] > 0.999
    assert staged.summary.loc[("slope", "linear_trend_slope"), "layer"] in ("embed", 0)


def test_a_pair_has_a_row_for_each_axis():
    found = ms.sweep(stages(), "sine_phase+sine_offset", layers=[0, 1], **SMALL | {"steps": 16})
    phase, offset, kept, erased = found.table.to_dict("records")
    assert (phase["parameter"], offset["parameter"]) == ("sine_phase", "sine_offset")
    assert math.isnan(phase["endpoint_separation"]) and math.isnan(offset["cycle_closure_ratio"])
    assert offset["endpoint_separation"] == pytest.approx(15, rel=1e-4)
    assert kept["quadrant"].endswith("organised") and erased["quadrant"].endswith("collapsed")


def test_tables_are_tidy_and_inert(staged, tmp_path):
    table = pd.read_csv(staged.save(tmp_path / "table.csv"))
    assert list(table.columns) == list(staged.table.columns) and len(table) == 12
    assert "'=turn" in set(table["factor"])
    saved = json.loads(staged.save(tmp_path / "table.json").read_text())
    assert saved["table"][2]["order"] is None and saved["settings"]["samples"] == 64


@pytest.mark.parametrize(
    ("factors", "options", "message"),
    [
        ("sine_phaze", {}, "sine_phase.*Other factors: phase"),
        ([], {}, "one or more factors"),
        ([3], {}, "names or Sweeps"),
        (["phase", "phase"], {}, "share a name"),
        ("phase", {"samples": 5}, "samples must be"),
        ("phase", {"layers": [7]}, "no layer 7"),
    ],
)
def test_bad_input(factors, options, message):
    with pytest.raises(ValueError, match=message):
        ms.sweep(stages(), factors, **SMALL | options)


def test_the_command_finds_a_real_forecasters_phase_writable(tmp_path, capsys):
    options = "--factors phase spike_time_frac --layers 1 --length 128 --steps 12 --samples 32"
    main(["sweep", BOLT, *options.split(), "--out", str(tmp_path / "bolt.html")])
    phase, spike = pd.read_csv(tmp_path / "bolt.csv").to_dict("records")
    assert phase["verdict"] == "writable" and pd.isna(spike["verdict"])
    assert "untested" in capsys.readouterr().out
    assert "commanded sine_phase" in (tmp_path / "bolt.html").read_text()


@pytest.mark.slow
def test_the_knob_moves_the_signal_and_its_point_together(staged, tmp_path):
    with opened(staged.save(tmp_path / "page.html")) as page:
        assert page.locator("h2", has_text="<i>size</i>").count() == 1
        assert "<i>size</i>" in page.locator(".legendtext").all_text_contents()
        knob = page.locator(".plotly-graph-div:has(.slider-container)").first
        rail = knob.locator(".slider-rail-touch-rect")
        rail.click(position={"x": rail.bounding_box()["width"] - 2, "y": 5}, force=True)
        page.wait_for_function("d => Math.max(...d.data[0].y) > 1", arg=knob.element_handle())
        signal, cloud, point = knob.evaluate("d => d.data.slice(0, 3).map(t => [t.x, t.y])")
    assert signal[1] == pytest.approx(staged.instrument.sweeps["<i>size</i>"].series[-1], abs=1e-4)
    assert point == [cloud[0][-1:], cloud[1][-1:]]


def test_tracking_leaves_training_exactly_as_it_was(tmp_path):
    def train(tracker):
        model = restless(0)
        model.blocks[3].eval()
        optimiser = torch.optim.Adam(model.parameters())
        for step in range(3):
            model(torch.randn(8, 64)).square().mean().backward()
            if tracker:
                tracker.record(model, step)
            optimiser.step()
        modes = [module.training for module in model.modules()]
        return (
            [x.tolist() for x in model.state_dict().values()],
            modes,
            np.random.rand(),
            random.random(),
        )

    tracker = ms.Tracker(tmp_path / "run.jsonl", "linear_trend_slope", **SMALL)
    assert train(tracker) == train(None)
    assert tracker.steps == [0, 1, 2]


def test_an_interrupted_run_resumes_and_scores_as_a_sweep_does(tmp_path):
    path, loaded = tmp_path / "run.jsonl", []

    def load(seed):
        loaded.append(seed)
        if loaded == [1, 2]:
            raise KeyboardInterrupt
        return restless(seed)

    def run():
        return ms.track({10: 1, 20: 2, 30: 3}, path, "spike_time_frac", load=load, **SMALL)

    with pytest.raises(KeyboardInterrupt):
        run()
    path.write_text(path.read_text() + '{"step": 20, "rows": [{"fac')
    run()
    tracker = run()
    assert loaded == [1, 2, 2, 3]
    expected = ms.sweep(restless(2), "spike_time_frac", **SMALL).table
    for key in ("monotone_order_score", "endpoint_separation", "probe_r2"):
        assert tracker.table.query("step == 20")[key].tolist() == expected[key].tolist()
    drawn = [trace for trace in tracker.plot().data if trace.name == "3"]
    assert [list(trace.x) for trace in drawn] == [[10, 20, 30]] * 4
    assert drawn[2].y[1] == pytest.approx(expected["endpoint_separation"].iloc[-1], abs=1e-4)
    assert len(pd.read_csv(tracker.save(tmp_path / "run.csv"))) == 15
    assert "arc spread" in tracker.save(tmp_path / "run.html").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed is 0 there, and 1 here"),
        ({"length": 128}, "length is 64"),
        ({"steps": 8}, "points"),
        ({"noise": 0.1}, "view"),
        ({"factors": "slope"}, "factors"),
        ({"layers": [0]}, "layers"),
        ({"about": {"rate": 0.2}}, "about rate is 0.1"),
    ],
)
def test_other_settings_are_refused(tmp_path, change, message):
    path, settings = tmp_path / "run.jsonl", SMALL | {"factors": "phase", "about": {"rate": 0.1}}
    written = ms.Tracker(path, **settings).path.read_bytes()
    with pytest.raises(ValueError, match=message):
        ms.Tracker(path, **settings | change)
    assert path.read_bytes() == written


def test_other_models_and_files_are_refused(tmp_path):
    tracker = ms.track(
        ["a.pt"], tmp_path / "run.jsonl", "phase", load=lambda _: restless(0), **SMALL
    )
    with pytest.raises(ValueError, match=r"scored on a\.pt, not b\.pt"):
        tracker.record("b.pt", 0)
    with pytest.raises(ValueError, match="widths"):
        tracker.record(restless(0, width=4), 1)
    diverged = restless(0)
    diverged.blocks[0].bias.data[0] = math.nan
    with pytest.raises(ValueError, match="Layer 0 of Restless is not finite"):
        tracker.record(diverged, 1)
    assert tracker.steps == [0]
    (other := tmp_path / "notes.jsonl").write_text('{"a": 1}\nunfinished')
    with pytest.raises(ValueError, match="not written by a Tracker"):
        ms.Tracker(other, "phase", **SMALL)
    assert other.read_text().endswith("unfinished")


def angle_error(found, truth):
    """The mean error in degrees, once the origin and the direction are matched."""
    offsets = [np.exp(1j * (found - sign * truth)) for sign in (1, -1)]
    return min(np.degrees(np.abs(np.angle(z / z.mean()))).mean() for z in offsets)


def test_discovered_coordinates_steer_a_forecast():
    model, sweep = ms.wrap(BOLT), ms.signals.factors.phase(length=128, view=ms.signals.View())
    series = sweep.series[torch.randperm(48, generator=torch.Generator().manual_seed(0))]
    found = ms.discover(ms.features(model, series, [1])[1])
    assert found.topology == "circle"
    examples = zip(series, found.coordinates[:, 0].tolist(), strict=True)
    manifold = ms.fit(model, ms.Concept(examples, domain=found.domain, period=found.period), 1)
    run = ms.steer(model, manifold, sweep.at([0.3]), 0.0, 6.0, waypoints=13, direction="increasing")
    phases = ms.signals.estimate(run.outputs[0], sweep.about)["coordinates"][:, 0]
    assert angle_error(phases.numpy(), run.coordinates.numpy()) < 15  # chance is 90


@pytest.mark.slow
def test_discover_finds_the_phase_circle_of_chronos_2():
    sweep = Sweep("sine_phase", 128, length=1024)
    found = ms.discover(ms.features("amazon/chronos-2", sweep.series, [5])[5])
    assert found.topology == "circle"
    assert angle_error(found.coordinates, sweep.coordinates.numpy()) < 15
