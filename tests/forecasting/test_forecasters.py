"""Forecasters on real weights. Each test runs on Chronos-Bolt tiny, and slowly on the big two."""

import math
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import manifold_steer as ms
from manifold_steer.signals import View, estimate, factors

BOLT, CHRONOS2 = "amazon/chronos-bolt-tiny", "amazon/chronos-2"
TIMESFM = "google/timesfm-2.5-200m-pytorch"
PHASE = factors.phase()
STARTS = torch.tensor([0.7, 4.1], dtype=torch.float64)

pytestmark = pytest.mark.filterwarnings("ignore:We recommend keeping prediction length")


class Native:
    """A model as its own package gives it, with none of the adapters' code."""

    def __init__(self, name):
        self.name = name
        if name == TIMESFM:
            self.package = pytest.importorskip("timesfm")
            self.model = self.package.TimesFM_2p5_200M_torch.from_pretrained(name)
            self.blocks, self.horizon = self.model.model.stacked_xf, 128
        else:
            self.model = pytest.importorskip("chronos").BaseChronosPipeline.from_pretrained(name)
            self.blocks, self.horizon = self.model.model.encoder.block, 64
        self.layer = len(self.blocks) // 2
        self.phase = ms.fit(self.model, PHASE, self.layer)

    def predict(self, series, steps=None, **config):
        """`[series, quantile, step]`."""
        steps = steps or self.horizon
        if self.name == TIMESFM:
            plain = {"max_context": 256, "force_flip_invariance": False}
            plain |= {"max_horizon": steps, "per_core_batch_size": len(series)}
            self.model.compile(self.package.ForecastConfig(**plain | config))
            _, quantiles = self.model.forecast(steps, list(series.numpy().copy()))
            return torch.tensor(quantiles[..., 1:]).mT
        if self.name == CHRONOS2:
            return torch.cat(self.model.predict(list(series), steps))
        return self.model.predict(series, steps)


load = cache(Native)


@pytest.fixture(
    scope="module",
    params=[BOLT, *(pytest.param(name, marks=pytest.mark.slow) for name in (CHRONOS2, TIMESFM))],
)
def native(request):
    return load(request.param)


@pytest.fixture(scope="module")
def bolt():
    return load(BOLT)


def degrees(a, b):
    return ((a - b + math.pi) % math.tau - math.pi).abs().rad2deg()


def phase_of(forecast, start=256, period=24):
    """By a Fourier coefficient over whole periods, so independently of the readout."""
    n = torch.arange(forecast.shape[-1] // period * period)
    wave = (forecast[..., n] * torch.exp(-1j * math.tau * (start + n) / period)).mean(-1) * 2j
    return wave.angle(), wave.abs()


def median(quantiles):
    return quantiles[:, quantiles.shape[1] // 2]


# Readouts


@pytest.mark.parametrize(
    ("sweep", "truth", "future"),
    [
        (PHASE, [5.9], lambda n: 3 * np.sin(math.tau * n / 24 + 5.9) + 0.02 * n - 7),
        (
            factors.frequency(),
            [math.log(500 / 19.3)],
            lambda n: np.cos(math.tau * n / 19.3) + n / 90,
        ),
        (factors.slope(), [-1.3], lambda n: 5 * (0.7 * np.sin(math.tau * n / 24) - 1.3 * n / 255)),
        (
            factors.torus(),
            [1.0, 4.0],
            lambda n: np.sin(math.tau * n / 48 + 1) + 0.4 * np.sin(math.tau * n / 12 + 4),
        ),
    ],
)
def test_readouts_recover_known_signals(sweep, truth, future):
    forecast = torch.tensor(future(np.arange(256, 320)))[None]
    assert estimate(forecast, sweep.about)["coordinates"][0].tolist() == pytest.approx(
        truth, abs=1e-4
    )


@pytest.mark.parametrize(("part", "truth"), [((-1, 1), -0.5), ((0, 3), -0.01), ((5, 8), 7)])
def test_a_phase_on_part_of_its_circle_is_read_beside_that_part(part, truth):
    sweep = factors.phase(ranges={"sine_phase": part})
    forecast = (math.tau * torch.arange(256, 320) / 24 + truth).sin()[None]
    assert estimate(forecast, sweep.about)["coordinates"].item() == pytest.approx(truth, abs=1e-3)


def test_readout_gives_amplitude_and_level_and_no_guess_at_other_factors():
    n = torch.arange(256, 320)
    found = estimate((3 * (math.tau * n / 24).cos() + 2)[None], PHASE.about)
    assert [float(found["amplitude"]), float(found["level"])] == pytest.approx([3, 2], abs=1e-4)
    spike = ms.signals.Sweep("spike_time_frac", 8, length=256, pinned={"sine_phase": 0})
    assert "coordinates" not in estimate(torch.randn(1, 64), spike.about)


# Adapters


@pytest.mark.parametrize("site", ["embed", 1, -1])
def test_replay_equals_a_plain_hook_and_skips_the_blocks_below(native, site):
    manifold = ms.fit(native.model, factors.phase(steps=6), site)
    series = PHASE.at(STARTS, view=View(noise=0.05, missing=0.02))
    series[:, 0] = 0.5
    rows = []
    with _counting(native, rows):
        run = ms.steer(native.model, manifold, series, 0, 2, waypoints=3)
    assert run.engine == "replay"
    assert site == "embed" or 6 not in rows

    basis = manifold.subspace.basis.float()

    def written(h):
        return h + ((run.points[1] - h.flatten(1)) @ basis @ basis.T).view_as(h)

    def after(module, args, output):
        if isinstance(output, dict):
            output.hidden_states = written(output.hidden_states)
            return output
        return written(output[0]), *output[1:]

    with (
        native.blocks[0].register_forward_pre_hook(lambda _, args: (written(args[0]), *args[1:]))
        if site == "embed"
        else native.blocks[site].register_forward_hook(after)
    ):
        expected = native.predict(series)
    torch.testing.assert_close(run.quantiles[:, 1], expected, atol=2e-4, rtol=0)
    assert torch.equal(run.outputs[:, 1], median(run.quantiles[:, 1]))
    assert (expected - native.predict(series)).abs().max() > 0.1


def _counting(native, rows):
    linear = next(m for m in native.blocks[0].modules() if isinstance(m, nn.Linear))
    return linear.register_forward_hook(lambda _, args, __: rows.append(len(args[0])))


def test_features_pool_valid_tokens_of_every_layer_in_one_pass(native):
    series, rows = PHASE.at(STARTS), []
    padded = torch.cat([torch.full((2, 64), math.nan), series], 1)
    with _counting(native, rows):
        features = ms.features(native.model, series)
    assert rows == [2] and list(features) == ["embed", *range(len(native.blocks))]
    for layer, h in ms.features(native.model, padded).items():
        torch.testing.assert_close(h, features[layer], atol=1e-3 * float(h.abs().max()), rtol=0)

    seen = []
    with native.blocks[1].register_forward_hook(lambda _, __, output: seen.append(output[0])):
        native.predict(series, 16)
    tokens = seen[0][:, :-1] if native.name == CHRONOS2 else seen[0]
    torch.testing.assert_close(features[1], tokens.mean(1), atol=1e-3, rtol=1e-4)


def test_features_of_a_users_own_encoder():
    encoder, x = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)), torch.randn(5, 7, 4)
    features = ms.features(encoder, x, layers=["embed", 1])
    torch.testing.assert_close(features["embed"], x.mean(1))
    torch.testing.assert_close(features[1], encoder[:2](x).mean(1))


def test_a_saved_manifold_keeps_its_readout_and_horizon(native, tmp_path):
    short = ms.wrap(native.model, horizon=40)
    manifold, series = ms.fit(short, factors.phase(steps=12), 1), PHASE.at(STARTS)
    loaded = ms.load(manifold.save(tmp_path / "phase.safetensors"))
    run = ms.steer(native.name, loaded, series, 0, 2, waypoints=2)
    assert run.outputs.shape == (2, 2, 40)
    torch.testing.assert_close(
        run.reached, ms.steer(short, manifold, series, 0, 2, waypoints=2).reached
    )


@pytest.mark.parametrize(
    ("series", "cause"),
    [
        (torch.randn(250), "256 samples, and this one has 250"),
        (torch.full((256,), math.nan), "all gaps"),
        (torch.full((256,), math.inf), "infinite"),
        (torch.randn(1, 2, 256), "one axis"),
        ("rising", "series of numbers"),
        (torch.randn(3000), "reads 2048"),
    ],
)
def test_bad_series_are_refused(bolt, series, cause):
    with pytest.raises(ValueError, match=cause):
        ms.steer(bolt.model, bolt.phase, series, 0, 1)


def test_bad_options_are_refused(bolt):
    with pytest.raises(ValueError, match="at most 64 steps"):
        ms.wrap(bolt.model, horizon=65)
    with pytest.raises(ValueError, match="takes no horizn"):
        ms.wrap(bolt.model, horizn=8)
    with pytest.raises(ValueError, match="is for a language model"):
        ms.fit(bolt.model, PHASE, 1, position="marked")


# Steering


def expect_a_miss(request, reason):
    request.applymarker(pytest.mark.xfail(reason=reason, strict=True))


@cache
def turned(native, path="manifold", write="subspace", slope=0):
    """Two unseen series, with or without a trend, turned through three radians."""
    series = PHASE.at(STARTS, pinned={"linear_trend_slope": slope} if slope else None)
    waypoints = 5 if slope else 7
    return ms.steer(native.model, native.phase, series, 1, 4, path, write, waypoints)


def phase_error(run):
    return degrees(phase_of(run.outputs)[0], run.coordinates).mean()


def level_kept(native, write):
    """Eight series under a trend, each turned through three radians from its own phase."""
    shares = torch.rand(8, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    starts = math.tau * shares[:, 0]
    series = PHASE.at(starts, pinned={"linear_trend_slope": 2})
    run = ms.steer(native.model, native.phase, series, starts, starts + 3, write=write, waypoints=3)
    return (run.outputs.mean(dim=(1, 2)) / median(native.predict(series)).mean(dim=1)).mean()


def test_phase_follows_the_manifold_and_not_the_chord(native):
    along, chord = turned(native), turned(native, "linear")
    assert phase_error(along) < phase_error(chord) / 5
    assert (phase_of(along.outputs)[1] / 0.7 - 1).abs().max() < 0.15


def test_phase_follows_within_two_degrees(native):
    assert phase_error(turned(native)) < 2


@pytest.mark.parametrize("write", ["subspace", "transport"])
def test_under_an_unseen_trend_phase_follows_within_five_degrees(native, request, write):
    if native.name == TIMESFM:
        expect_a_miss(request, "it errs by 5.2° with subspace, and by 6.8° with transport")
    run = turned(native, write=write, slope=2)
    assert degrees(run.reached, run.coordinates).mean() < 5


@pytest.mark.parametrize("write", ["subspace", "transport"])
def test_an_unseen_trend_keeps_four_fifths_of_its_level(native, request, write):
    if native.name == BOLT and write == "subspace":
        expect_a_miss(request, "it keeps under three quarters of the level")
    assert level_kept(native, write) > 0.8


def test_overwriting_everything_erases_the_trend(native):
    assert level_kept(native, "full").abs() < 0.15


@pytest.mark.parametrize("length", [300, 256, 100])
def test_a_move_by_nothing_changes_nothing(native, length):
    time = torch.arange(length)
    series = 350 + 0.1 * time + 3 * (math.tau * time / 24).sin()
    moved = ms.move(native.model, native.phase, series, by=0, waypoints=2)
    own = native.predict(series[None, -256:])[0]
    torch.testing.assert_close(moved.quantiles["after"], own, atol=2e-3, rtol=0)


def test_one_phase_of_a_torus_moves_and_the_other_stays(native):
    torus = factors.torus(steps=8)
    manifold = ms.fit(native.model, torus, native.layer)
    series = torus.at([[0.4, 2.0], [3.0, 5.1]])
    run = ms.steer(native.model, manifold, series, 1, 4, waypoints=4, axis="sine_phase")
    assert degrees(phase_of(run.outputs, period=48)[0], torch.arange(1.0, 5)).mean() < 10
    assert degrees(run.reached[..., 1], torch.tensor([[2.0], [5.1]])).mean() < 10


@pytest.mark.slow
def test_chronos2_follows_frequency():
    model, sweep = load(CHRONOS2).model, factors.frequency((20, 28))
    low, high = (math.log(factors.hz(period)) for period in (27, 21))
    run = ms.steer(model, ms.fit(model, sweep, 6), sweep.at(3.0), low, high, waypoints=7)
    assert (run.reached - run.coordinates).abs().max() < 0.01


def test_the_models_own_predict_is_steered_at_any_horizon(native):
    series, targets = PHASE.at(STARTS), [3.5, 1.0]
    before = native.predict(series)
    # TimesFM's wrapper at its busiest: padding, filler rows, scaling and the negated series.
    busy = {"max_context": 512, "per_core_batch_size": 3, "force_flip_invariance": True}
    with ms.steering(native.model, native.phase, targets):
        short, long = (native.predict(series, n, **busy, normalize_inputs=True) for n in (24, 288))
    run = ms.steer(native.model, native.phase, series, 0, targets, waypoints=2)
    torch.testing.assert_close(short, run.quantiles[:, 1, :, :24], atol=1e-3, rtol=0)
    phase, amplitude = phase_of(median(long)[:, 192:], start=256 + 192)
    assert degrees(phase, torch.tensor(targets)).max() < 10
    assert (amplitude / 0.7 - 1).abs().max() < 0.2
    assert torch.equal(native.predict(series), before)


def test_predict_refuses_another_length_and_leaves_no_trace(native):
    series = PHASE.at(STARTS)
    before = native.predict(series)
    with pytest.raises(ValueError, match="256 samples"), ms.steering(native.model, native.phase, 1):
        native.predict(series[:, 6:])
    assert torch.equal(native.predict(series), before)


# Comparing


@pytest.fixture(scope="module")
def comparison(bolt):
    return ms.compare(bolt.model, bolt.phase, pairs=5, waypoints=5, prompts=3)


def test_baselines_do_what_they_say(comparison):
    table = comparison.table
    error = table.position_error
    assert comparison.claims_geometry
    assert error["manifold"] < error["linear"] / 5
    assert min(error["pooled"], error["off-manifold"]) > 0.8 * error["unsteered"]
    assert max(error["probe"], error["jacobian"]) < 0.4 * error["unsteered"]
    assert table.distance["off-manifold"] > 3 * table.distance["manifold"]
    assert table.amplitude_change["linear"] > 3 * table.amplitude_change["manifold"]
    assert table.loc["unsteered", ["amplitude_change", "level_change"]].max() < 1e-4


def test_the_off_manifold_write_is_as_long_as_the_manifolds(bolt):
    seen = {}
    for path in ("unsteered", "manifold", "off-manifold", "pooled"):
        calls = seen[path] = []
        with bolt.blocks[bolt.layer + 1].register_forward_pre_hook(
            lambda _, x, c=calls: c.append(x[0])
        ):
            ms.compare(
                bolt.model, bolt.phase, PHASE.at(0.5), paths=[path], pairs=[(2, 3)], waypoints=2
            )
    natural = seen.pop("unsteered")[0]
    moves = {path: calls[0] - natural for path, calls in seen.items()}
    sizes = {path: move.flatten(1).norm(dim=1).sort().values for path, move in moves.items()}
    torch.testing.assert_close(sizes["off-manifold"], sizes["manifold"], rtol=1e-3, atol=0)
    offset = moves["manifold"].mean((0, 1)).expand(17, -1)
    torch.testing.assert_close(moves["pooled"].mean(0), offset, atol=1e-3, rtol=0)


def test_a_concept_with_no_readout_is_judged_by_its_forecasts(bolt):
    plain = ms.Concept(PHASE.examples[::4], domain="circle", period=math.tau)
    result = ms.compare(bolt.model, ms.fit(bolt.model, plain, 2), PHASE.at(STARTS), waypoints=3)
    error = result.table.tracking_error
    assert error["manifold"] < error["linear"] / 5


def test_scan_tells_writable_from_absent(bolt):
    phase = ms.scan(bolt.model, factors.phase(steps=12), layers=[2])
    assert list(phase.table.verdict) == ["writable"]
    # Scaling erases a lone sine's amplitude before the first block.
    pinned = {"sine_frequency_hz": factors.hz(24)}
    sweep = ms.signals.Sweep("sine_amplitude", 12, length=256, pinned=pinned)
    assert list(ms.scan(bolt.model, sweep, layers=[2]).table.verdict) == ["absent"]


def test_the_slider_shows_each_waypoints_forecast(comparison, tmp_path):
    run = comparison.examples["linear"]
    figure = run.plot()
    for k, step in enumerate(figure.layout.sliders[0].steps):
        values, traces = step.args
        assert figure.data[traces[2]].name == "steered"
        assert list(values["y"][2]) == run.outputs[0, k].tolist()
    assert "gives along each path" in comparison.save(tmp_path / "page.html").read_text("utf-8")


def test_the_jacobian_row_runs_in_inference_mode(bolt):
    def forecasts():
        result = ms.compare(bolt.model, bolt.phase, paths="jacobian", pairs=1, prompts=1)
        return result.examples["jacobian"].outputs

    with torch.inference_mode():
        inside = forecasts()
    torch.testing.assert_close(inside, forecasts())
