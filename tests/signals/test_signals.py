import math
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import signal, stats

from manifold_steer import signals
from manifold_steer.concepts import Concept
from manifold_steer.signals import Parameter, Process, Sweep, View

L = 400
N = np.arange(L)
T, U = N / 500, N / (L - 1)
PROCESS = Process(L)


def wave(p):
    return math.tau * p["frequency_hz"] * T + p["phase"]


def event(p):
    return round(p["time_frac"] * (L - 1))


FORMULAS = {
    "constant": lambda p: np.full(L, p["c"]),
    "linear_trend": lambda p: np.polyval([p["slope"], p["intercept"]], U - 0.5),
    "quadratic_trend": lambda p: np.polyval([p["a"], p["b"], p["c"]], U - 0.5),
    "log_trend": lambda p: p["amplitude"] * np.log(U + 0.001) + p["offset"],
    "sigmoid_trend": lambda p: (
        p["amplitude"] * stats.logistic.cdf(U, p["center"], 1 / p["sharpness"]) + p["offset"]
    ),
    "sine": lambda p: p["amplitude"] * np.sin(wave(p)) + p["offset"],
    "sawtooth": lambda p: p["amplitude"] * signal.sawtooth(wave(p)) + p["offset"],
    "square": lambda p: p["amplitude"] * signal.square(wave(p), p["duty_cycle"]) + p["offset"],
    "spike": lambda p: p["amplitude"] * signal.unit_impulse(L, event(p)),
    "level_change": lambda p: p["amplitude"] * np.heaviside(N - event(p), 1),
    "gaussian": lambda p: (
        p["amplitude"] * np.exp(-(((N - event(p)) / 500 / p["sigma_sec"]) ** 2) / 2)
    ),
}


@pytest.mark.parametrize("k", [1, 2, 3])
def test_a_series_is_the_sum_that_its_labels_describe(k):
    process = Process(L, [c for c in signals.COMPONENTS if c.name in FORMULAS])
    state = process.draw(100, k, seed=k)
    expected = np.zeros((100, L))
    for row, column in state.present.nonzero().tolist():
        c = process.components[column]
        values = {key: state.values[f"{c.name}_{key}"][row].item() for key in c.parameters}
        expected[row] += FORMULAS[c.name](values)
    np.testing.assert_allclose(state.render(), expected, atol=1e-5)
    assert not np.allclose(process.draw(100, k, seed=9).render(), expected, atol=0.1)


def test_noise_has_its_labelled_law():
    def draw(name):
        return Process(5000).pin({name: 0.07}).render()[0].double().numpy() / 0.07

    assert stats.kstest(draw("gaussian_noise_std"), "norm").pvalue > 0.01
    assert stats.kstest(draw("uniform_noise_amplitude"), "uniform", (-1, 2)).pvalue > 0.01
    assert stats.kstest(draw("uniform_noise_amplitude"), "norm").pvalue < 1e-6
    walk = draw("random_walk_step_std")
    assert walk[0] == 0
    assert stats.kstest(np.diff(walk), "norm").pvalue > 0.01


def test_labels_are_masked_and_uniform():
    state = PROCESS.draw(20_000, k=2)
    assert state.present.shape == (20_000, 14)
    assert state.parameters.shape == (20_000, 34)
    pairs = Counter(map(tuple, state.present.nonzero()[:, 1].reshape(-1, 2).tolist()))
    assert len(pairs) == math.comb(14, 2)
    assert stats.chisquare(list(pairs.values())).pvalue > 0.01

    on = state.present[:, PROCESS.component_names.index("sine")]
    hz = state.parameters[:, PROCESS.parameter_names.index("sine_frequency_hz")]
    assert torch.equal(hz.isnan(), ~on)
    lowest = 500 / (L - 1)
    assert stats.kstest(hz[on], "uniform", (lowest, 225 - lowest)).pvalue > 0.01
    m = (state.values["spike_time_frac"] * (L - 1)).nan_to_num(200)
    assert (m - m.round()).abs().max() < 1e-9
    assert (m.round().min(), m.round().max()) == (60, 340)


def test_a_seed_determines_a_stream():
    def stream(seed):
        return [state.render() for state in PROCESS.stream(32, 3, seed=seed, batches=2)]

    first, again, other = stream(0), stream(0), stream(1)
    assert all(map(torch.equal, first, again))
    assert len({batch.sum().item() for batch in first + other}) == 4


def test_nuisance_is_added_to_the_same_state():
    state = PROCESS.draw(64, 3)
    seen = View(noise=0.3, missing=0.2).render(state)
    assert seen.isnan().float().mean() == pytest.approx(0.2, abs=0.01)
    assert np.nanstd(seen - state.render()) == pytest.approx(0.3, rel=0.02)

    tone = PROCESS.pin({"sine_frequency_hz": torch.full((20,), 50.0)})
    slow = View(rates=(250, 250)).render(tone)
    np.testing.assert_allclose(slow[0], 0.7 * np.sin(math.tau * 50 * N / 250), atol=1e-6)
    assert len(View(rates=(250, 500)).render(tone).unique(dim=0)) == 20


@pytest.mark.parametrize("name", PROCESS.parameter_names)
def test_every_parameter_sweeps(name):
    sweep = Sweep(name, 8, length=L)
    assert isinstance(sweep, Concept)
    assert len(torch.cat([sweep.series, sweep.held_series]).unique(dim=0)) == 15 + ("phase" in name)


def test_pinned_values_are_the_protocols():
    hz = math.sqrt(500 / (L - 1) * 225)
    sweep = Sweep("sine_phase", 4, length=L)
    series, phase = sweep.examples[1]
    assert phase == pytest.approx(math.pi / 2)
    assert sweep.held_out[-1][1] == pytest.approx(7 * math.pi / 4)
    np.testing.assert_allclose(series, 0.7 * np.cos(math.tau * hz * T), atol=1e-6)
    assert Sweep("spike_amplitude", 2, length=L).series[0].argmax() == L // 2


def test_logarithmic_grids():
    sweep = Sweep("sine_frequency_hz", 3, length=L, ranges={"sine_frequency_hz": (1, 100)})
    np.testing.assert_allclose(sweep.coordinates[:, 0], np.log([1, 10, 100]), atol=1e-12)
    np.testing.assert_allclose(sweep.series[1], 0.7 * np.sin(math.tau * 10 * T), atol=1e-6)
    name = "linear_trend_slope"
    wide = Sweep(name, 5, length=L, ranges={name: signals.SignedLog(-1e6, 1e6)})
    np.testing.assert_allclose(2 * wide.series[:, -1], [-1e6, -1, 0, 1, 1e6], rtol=1e-5)


def test_event_times_leave_room_to_validate():
    sweep = Sweep("spike_time_frac", 1024, length=512)
    train, held = sweep.series.argmax(1), sweep.held_series.argmax(1)
    assert (train[0], train[-1], len(train)) == (76, 435, 180)
    assert ((train[:-1] < held) & (held < train[1:])).all()
    np.testing.assert_allclose(sweep.held_coordinates[:, 0], held / 511, atol=1e-6)


def test_a_noise_scale_keeps_one_draw_in_each_repeat():
    sweep = Sweep("gaussian_noise_std", 4, length=L, repeats=2)
    draws = (sweep.series / sweep.coordinates).reshape(2, 4, L)
    assert draws.std(1).max() < 1e-5
    assert draws.std(0).mean() > 0.3
    assert sweep.groups == [0] * 4 + [1] * 4


def test_a_torus_of_two_sines_with_an_unseen_trend():
    sweep = Sweep(
        ["sine_phase", "fast_phase"],
        (4, 6),
        length=L,
        pinned={"sine_frequency_hz": 500 / 24, "fast_frequency_hz": 50},
        components=[*signals.COMPONENTS, signals.sine.named("fast")],
        view=View(noise=0.1),
    )
    assert sweep.domain.kinds == ("circle", "circle")
    assert len(sweep.examples) == len(sweep.held_out) == 24
    expected = 0.7 * (np.sin(math.tau * N / 24 + 1) + np.sin(math.tau * N / 10 + 2)) + U - 0.5
    found = sweep.at([1.0, 2.0], pinned={"linear_trend_slope": 1}, view=View())
    np.testing.assert_allclose(found[0], expected, atol=1e-6)
    fresh = sweep.at(sweep.coordinates) - sweep.series
    assert fresh.std() == pytest.approx(0.1 * math.sqrt(2), rel=0.05)


def test_a_users_component():
    @signals.component(tau=Parameter(0.1, 0.5))
    def decay(window, tau):
        return (-window.t / tau).exp()

    sweep = Sweep("decay_tau", 3, length=L, components=[decay])
    np.testing.assert_allclose(sweep.series[1], np.exp(-T / 0.3), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Sweep("sine_fase"), "sine_phase"),
        (lambda: Sweep("sine_phase", 4, pinned={"sine_amplitude": 0}), "never changes"),
        (lambda: Sweep("sine_phase", 4, pinned={"sine_phase": 0}), "swept and pinned"),
        (lambda: Sweep("sine_phase", 4, ranges={"sine_phase": (2, 1)}), "empty range"),
        (lambda: Sweep("sine_frequency_hz", ranges={"sine_frequency_hz": (-1, 1)}), "negative"),
        (lambda: Sweep("sine_phase", 1), "steps"),
        (lambda: Process(16).draw(1), "square_frequency_hz has the empty range"),
        (lambda: PROCESS.draw(1, k=15), "from 1 to 14"),
        (lambda: PROCESS.pin({"sine_phase": math.nan}), "not finite"),
        (lambda: Process(L, [signals.sine] * 2), "share a name"),
        (lambda: View(missing=1), "missing"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
