"""A small random TimesFM 3 of the real class. Its published weights are not tested."""

import math

import pytest
import torch
from torch.testing import assert_close

import manifold_steer as ms
from manifold_steer_adapters.conformance import AnyModel, Subject

timesfm3 = pytest.importorskip("timesfm3")

PATCH, HORIZON = 8, 16
PHASE = ms.signals.factors.phase(steps=12, length=48)
SERIES = PHASE.at([0.2, 3.3])


def small():
    torch.manual_seed(0)
    block = timesfm3.TransformerConfig(
        model_dims=16,
        hidden_dims=16,
        num_heads=2,
        attention_norm="rms",
        feedforward_norm="rms",
        qk_norm="rms",
        use_rope_seq=True,
        use_rope_var=True,
        use_bias=False,
        ff_activation="relu",
        deterministic=True,
    )
    return timesfm3.TimesFM3Torch(
        input_patch_len=PATCH,
        output_patch_len=HORIZON,
        residual_block_config=timesfm3.ResidualBlockConfig(16, 16, False, "relu"),
        transformer_config=timesfm3.StackedTransformersConfig(num_layers=3, transformer=block),
    ).eval()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("timesfm3")
    small().save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def forecaster(folder):
    forecaster = timesfm3.TimesFM3Forecaster.from_pretrained(str(folder), device="cpu")
    with pytest.MonkeyPatch.context() as patch:  # it collects garbage after each call, slowly
        patch.setattr("timesfm3.torch.timesfm3_forecaster.try_gc", lambda device: None)
        yield forecaster


def predict(forecaster, series, horizon=HORIZON, **options):
    """`[series, quantile, step]`."""
    outputs = forecaster.predict_batch(
        list(series.numpy()), horizon, return_quantiles=True, **options
    )
    return torch.stack([torch.tensor(output.quantiles).T for output in outputs])


class WholeOutput(Subject):
    def site(self, activations):
        """With one series and one variate, that is all of it."""
        return activations


class TestTimesFM3(AnyModel):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls):
        model = small()
        return WholeOutput(
            model=model,
            root=model,
            sites=dict(enumerate(model.transformer_stack.layers)),
            concept=PHASE,
            inputs=list(SERIES),
            call=lambda x: model.decode(x[None, None], HORIZON)[0, 0].sort().values[:, 4],
        )


@pytest.mark.parametrize("length", [48, 35])
@pytest.mark.parametrize("horizon", [HORIZON, 21])
def test_a_move_by_nothing_gives_its_own_forecast(folder, forecaster, length, horizon):
    series = (SERIES[0] + 0.3 * torch.arange(48))[-length:]  # a trend, which it takes out
    series[9:11] = math.nan
    manifold = ms.fit(ms.wrap(forecaster, horizon=horizon), PHASE, 1)
    moved = ms.move(folder, manifold, series, by=0)
    own = predict(forecaster, series[None], horizon)[0]
    assert_close(moved.quantiles["before"], own, atol=1e-4, rtol=1e-4)
    assert_close(moved.quantiles["after"], own, atol=1e-4, rtol=1e-4)


def test_the_pool_skips_padding_and_the_forecast(forecaster):
    seen, block = [], forecaster.model.transformer_stack.layers[1]
    with block.register_forward_hook(lambda _, __, output: seen.append(output[0])):
        predict(forecaster, SERIES)
    padded = torch.nn.functional.pad(SERIES, (PATCH + 3, 0), value=math.nan)
    expected = seen[0][:, 0, :6].mean(dim=1)
    assert_close(ms.features(forecaster, padded)[1], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("horizon", [5, 50])
def test_its_own_predict_is_steered_at_any_horizon(forecaster, horizon):
    manifold = ms.fit(forecaster, PHASE, 1)
    expected = ms.steer(forecaster, manifold, SERIES, 0.0, 2.0, waypoints=2).quantiles[:, -1]
    before = predict(forecaster, SERIES, horizon)
    with ms.steering(forecaster, manifold, to=2.0):
        steered = predict(forecaster, SERIES, horizon)
    assert steered.shape == (2, 9, horizon)
    assert_close(steered[..., :HORIZON], expected[..., :horizon], atol=1e-4, rtol=1e-3)
    assert (steered - before).abs().max() > 0.01
    assert torch.equal(predict(forecaster, SERIES, horizon), before)


@pytest.mark.parametrize(
    ("series", "options", "cause"),
    [
        (SERIES[None], {}, "single series"),
        (SERIES[:, 3:], {}, "48 samples, and this one has 45"),
        (SERIES, {"use_symmetric_averaging": True}, "use_symmetric_averaging=False"),
    ],
)
def test_what_cannot_be_steered_is_refused(forecaster, series, options, cause):
    manifold = ms.fit(forecaster, PHASE, 1)
    with pytest.raises(ValueError, match=cause), ms.steering(forecaster, manifold, to=1.0):
        predict(forecaster, series, **options)
