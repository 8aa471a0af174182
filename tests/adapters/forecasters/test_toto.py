"""A small random Toto 2. `make test-toto` runs this in an environment of its own."""

import math

import pytest
import torch
from torch.testing import assert_close

import manifold_steer as ms
from manifold_steer_adapters.conformance import AnyModel, Subject

toto2 = pytest.importorskip("toto2")

PATCH, HORIZON = 8, 16
PHASE = ms.signals.factors.phase(steps=12, length=48)


def small(variate_first=False):
    torch.manual_seed(0)
    config = toto2.Toto2ModelConfig(
        patch_size=PATCH,
        d_model=16,
        num_heads=2,
        num_layers=4,
        layer_group_size=2,
        num_variate_layers_per_group=1,
        variate_layer_first=variate_first,
        residual_attn_ratio=2.0,
    )
    model = toto2.Toto2Model(config).eval()
    for weight in model.output_head.parameters():  # a sinh follows, and would magnify rounding
        weight.data *= 0.5
    return model


def forecast(model, series, horizon=HORIZON, **options):
    """`[quantile, series, variate, step]` of `[series, variate, time]`."""
    inputs = {
        "target": series.nan_to_num(),
        "target_mask": ~series.isnan(),
        "series_ids": torch.zeros(series.shape[:2], dtype=torch.long),
    }
    return model.forecast(inputs, horizon, **options)


class WholeOutput(Subject):
    def site(self, h):
        """With one series, that is all of it, whichever axis the tokens are on."""
        return h


class TestToto(AnyModel):
    @pytest.fixture(scope="class", params=[False, True], ids=["time first", "variate first"])
    @classmethod
    def subject(cls, request):
        model = small(request.param)
        return WholeOutput(
            model=ms.wrap(model, horizon=HORIZON),
            root=model,
            sites=dict(enumerate(model.transformer.layers)),
            concept=PHASE,
            inputs=list(PHASE.at([0.2, 3.3])),
            call=lambda x: forecast(model, x[None, None])[4, 0, 0],
        )


def test_the_pool_skips_padding_and_the_forecast_on_both_kinds_of_layer():
    model, seen = small(), {}
    series = PHASE.series[:3].clone()
    series[:, : PATCH + 3] = math.nan
    for i, layer in enumerate(model.transformer.layers):
        layer.register_forward_hook(lambda _, __, h, i=i: seen.setdefault(i, h))
    forecast(model, series[:1, None])
    expected = {i: h.reshape(-1, 16)[1:6].mean(0) for i, h in seen.items()}
    for layer in model.transformer.layers:
        layer._forward_hooks.clear()
    found = ms.features(model, series[:, 3:])  # which is no whole number of patches
    assert list(found) == ["embed", 0, 1, 2, 3]
    for i in range(4):
        assert_close(found[i][0], expected[i])


@pytest.mark.parametrize("horizon", [5, 50])
def test_its_own_forecast_is_steered_at_any_horizon(horizon):
    model, series = small(), PHASE.at([0.2, 3.3])
    manifold = ms.fit(ms.wrap(model, horizon=HORIZON), PHASE, 1)
    with ms.steering(model, manifold, to=2.0):
        steered = forecast(model, series[:, None], horizon, decode_block_size=PATCH)
    expected = ms.steer(model, manifold, series, 0.0, 2.0, waypoints=2).quantiles[:, -1]
    assert steered.shape == (9, 2, 1, horizon)
    assert_close(
        steered[:, :, 0, :HORIZON].transpose(0, 1), expected[..., :horizon], atol=1e-4, rtol=1e-3
    )


def test_what_cannot_be_steered_is_refused():
    model = small()
    manifold = ms.fit(ms.wrap(model, horizon=HORIZON), PHASE, 0)
    for series, message in [
        (PHASE.series[None, :2], "single series"),
        (PHASE.series[:1, None, PATCH:], "48 samples, and this one has 40"),
    ]:
        with pytest.raises(ValueError, match=message), ms.steering(model, manifold, to=1.0):
            forecast(model, series)
    with pytest.raises(ValueError, match="fitted with horizon=16, not 32"):
        ms.steer(ms.wrap(model, horizon=32), manifold, PHASE.series[:1], 0.0, 1.0)


def test_a_saved_folder_is_swept(tmp_path):
    small().save_pretrained(tmp_path / "toto")
    options = {"length": 48, "steps": 12, "samples": 32}
    found = ms.sweep(tmp_path / "toto", "phase", **options)
    assert found.table["verdict"].notna().all()
    assert found.table["order"].tolist() == pytest.approx(
        ms.sweep(small(), "phase", steer=False, **options).table["order"].tolist()
    )


@pytest.mark.parametrize("length", [48, 32])
def test_a_move_by_nothing_gives_its_own_forecast(length):
    model, series = small(), PHASE.at(0.2)[0, -length:]
    moved = ms.move(model, ms.fit(ms.wrap(model, horizon=HORIZON), PHASE, 1), series, by=0)
    own = forecast(model, series[None, None])[:, 0, 0]
    assert_close(moved.quantiles["after"], own, atol=1e-4, rtol=1e-3)
