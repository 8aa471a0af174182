"""A small random Chronos-3 of the real class. Its published weights are not tested."""

import math

import pytest
import torch
from torch.testing import assert_close

import manifold_steer as ms
from manifold_steer_adapters.conformance import AnyModel, Subject

chronos3 = pytest.importorskip("chronos.chronos3")
pytestmark = pytest.mark.filterwarnings("ignore:We recommend keeping prediction length")

PATCH, HORIZON = 8, 16
PHASE = ms.signals.factors.phase(steps=12, length=48)
SERIES = PHASE.at([0.2, 3.3])
ONE_PASS = {"cross_learning": False, "symmetric_averaging": False, "context_upsampling": False}


def small(with_text=False):
    torch.manual_seed(0)
    config = chronos3.Chronos3Config(
        d_model=16,
        d_kv=8,
        d_ff=32,
        num_layers=3,
        num_heads=2,
        chronos_config={
            "context_length": 256,
            "input_patch_size": PATCH,
            "input_patch_stride": PATCH,
            "output_patch_size": PATCH,
            "quantiles": [level / 10 for level in range(1, 10)],
            "max_output_patches": 8,
        },
        text_config={"embed_dim": 4} if with_text else None,
    )
    model = chronos3.Chronos3Model(config).eval()
    for weight in model.parameters():  # at its own small start, the blocks would hardly matter
        if weight.ndim == 2:
            weight.data *= 8
    return model


def predict(pipeline, series, horizon=HORIZON, **options):
    """`[series, quantile, step]`."""
    return torch.cat(pipeline.predict(list(series), horizon, **options))


@pytest.fixture(scope="module")
def pipeline():
    return chronos3.Chronos3Pipeline(small())


def fit(model, layer=1):
    return ms.fit(ms.wrap(model, horizon=HORIZON), PHASE, layer)


class TestChronos3(AnyModel):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls):
        model = small()
        return Subject(
            model=ms.wrap(model, horizon=HORIZON),
            root=model,
            # The model's own call runs its last block on the forecast's tokens alone.
            sites=dict(enumerate(model.encoder.block)),
            concept=PHASE,
            inputs=list(SERIES),
            call=lambda x: model.decode(*model.encode(x[None], num_output_patches=2))[0][0, 4],
        )


@pytest.mark.parametrize("with_text", [False, True])
@pytest.mark.parametrize("length", [48, 35])
def test_a_move_by_nothing_gives_its_own_forecast(with_text, length):
    model, series = small(with_text), SERIES[0, -length:].clone()
    series[9] = math.nan
    moved = ms.move(model, fit(model), series, by=0)
    own = model(series[None], num_output_patches=2).quantile_preds[0]
    assert_close(moved.quantiles["before"], own, atol=1e-5, rtol=1e-4)
    assert_close(moved.quantiles["after"], own, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("with_text", [False, True])
def test_the_pool_holds_the_patches_and_the_register(with_text):
    model, seen = small(with_text), []
    with model.encoder.block[1].register_forward_hook(lambda _, __, output: seen.append(output)):
        model(SERIES)
    assert_close(ms.features(model, SERIES)[1], seen[0][:, -8:-1].mean(dim=1))


@pytest.mark.parametrize("layer", ["embed", 1, 2])
def test_its_own_predict_is_steered(pipeline, layer):
    manifold = fit(pipeline, layer)
    expected = ms.steer(pipeline, manifold, SERIES, 0.0, 2.0, waypoints=2).quantiles[:, -1]
    before = predict(pipeline, SERIES, **ONE_PASS)
    with ms.steering(pipeline, manifold, to=2.0):
        steered = predict(pipeline, SERIES, **ONE_PASS)
    assert_close(steered, expected, atol=1e-4, rtol=1e-3)
    assert (steered - before).abs().max() > 0.01
    assert torch.equal(predict(pipeline, SERIES, **ONE_PASS), before)


@pytest.mark.parametrize("horizon", [3, HORIZON, 40], ids=["upsampled", "mirrored", "unrolled"])
def test_predict_is_steered_with_its_default_options(pipeline, horizon):
    manifold = fit(pipeline)
    expected = ms.steer(pipeline, manifold, SERIES[0], 0.0, 2.0, waypoints=2).quantiles[:, -1]
    with ms.steering(pipeline, manifold, to=2.0):
        steered = predict(pipeline, SERIES[:1], horizon)
    assert steered.shape == (1, 9, horizon)
    assert_close(steered[..., :HORIZON], expected[..., :horizon], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("series", "options", "cause"),
    [
        (SERIES, {}, "cross_learning=False"),
        (SERIES[:1, 8:], {}, "48 samples, and this one has 40"),
        (SERIES[:1] + torch.arange(48), {"trend_differencing": True}, "trend_differencing=False"),
    ],
)
def test_what_cannot_be_steered_is_refused(pipeline, series, options, cause):
    with pytest.raises(ValueError, match=cause), ms.steering(pipeline, fit(pipeline), to=1.0):
        predict(pipeline, series, **options)


def test_a_saved_folder_is_loaded_by_its_name(pipeline, tmp_path):
    pipeline.save_pretrained(tmp_path)
    moved = ms.move(tmp_path, fit(pipeline), SERIES[0], by=1.0)
    assert_close(moved.quantiles["before"], predict(pipeline, SERIES[:1], **ONE_PASS)[0])
