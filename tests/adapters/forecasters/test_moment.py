"""A small random MOMENT. `make test-moment` runs this under its own pins, and under ours."""

import json
import math

import pytest
import torch
from safetensors.torch import save_model
from torch.testing import assert_close

import manifold_steer as ms
from manifold_steer_adapters.conformance import AnyModel, Subject

momentfm = pytest.importorskip("momentfm")
pytestmark = pytest.mark.filterwarnings("ignore:Only reconstruction head")

HORIZON = 16
PHASE = ms.signals.factors.phase(steps=12, length=64)
CONFIG = {
    "task_name": "reconstruction",
    "seq_len": 64,
    "patch_len": 8,
    "patch_stride_len": 8,
    "d_model": 16,
    "transformer_backbone": "google/flan-t5-small",
    "transformer_type": "encoder_only",
    "t5_config": {
        "d_model": 16,
        "d_kv": 8,
        "d_ff": 32,
        "num_layers": 3,
        "num_heads": 2,
        "vocab_size": 8,
    },
}


def small(task="reconstruction"):
    torch.manual_seed(0)
    options = {"task_name": task, "forecast_horizon": HORIZON}
    model = momentfm.MOMENTPipeline(dict(CONFIG), model_kwargs=options)
    model.init()
    return model.eval()


def arguments(series):
    return {"x_enc": series.nan_to_num()[:, None], "input_mask": (~series.isnan()).float()}


def forecast(model, series, horizon=HORIZON):
    if model.task_name == "forecasting":
        return model(**arguments(series)).forecast[:, 0]
    return model.short_forecast(**arguments(series), forecast_horizon=horizon).forecast[:, 0]


class TestMoment(AnyModel):
    @pytest.mark.skip(reason="MOMENT's own calls share their statistics, with or without us")
    def test_threads_that_share_a_model_each_get_their_serial_answer(self):
        """Our passes take turns, which the test of a pool checks."""

    @pytest.fixture(scope="class", params=["reconstruction", "forecasting"])
    @classmethod
    def subject(cls, request):
        model = small(request.param)
        return Subject(
            model=model,
            root=model,
            sites=dict(enumerate(model.encoder.block)),
            concept=PHASE,
            inputs=list(PHASE.at([0.2, 3.3])),
            call=lambda x: forecast(model, x[None])[0],
        )


@pytest.mark.parametrize("task", ["reconstruction", "forecasting", "embedding"])
def test_the_pool_is_its_own_embedding_before_the_last_norm(task):
    model, series = small(task), PHASE.series[:3].clone()
    series[:, :3] = series[0, 20] = math.nan
    found = ms.features(model, series[:, 3:], [-1])[2]
    model.encoder.final_layer_norm = torch.nn.Identity()
    assert_close(found, model.embed(**arguments(series)).embeddings)


def test_what_it_cannot_do_is_refused():
    model = small()
    manifold = ms.fit(model, PHASE, 0)
    with pytest.raises(ValueError, match="horizon=16, not 8"), ms.steering(model, manifold, to=1.0):
        forecast(model, PHASE.series, 8)
    with pytest.raises(ValueError, match="no head to forecast with"):
        ms.fit(small("embedding"), PHASE, 0)
    with pytest.raises(ValueError, match="24 are too few"):
        ms.fit(model, ms.signals.factors.phase(steps=12, length=24), 0)
    with pytest.raises(ValueError, match="whole patch of 8"):
        ms.features(model, torch.tensor([1.0, math.nan] * 8))


def test_a_saved_folder_is_swept(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    save_model(small(), str(tmp_path / "model.safetensors"))
    options = {"length": 64, "steps": 12, "samples": 32}
    found = ms.sweep(tmp_path, "phase", **options)
    assert found.table["verdict"].notna().all()
    assert found.table["order"].tolist() == pytest.approx(
        ms.sweep(small(), "phase", steer=False, **options).table["order"].tolist()
    )
    assert found.save(tmp_path / "page.html").exists()


@pytest.mark.parametrize("task", ["reconstruction", "forecasting"])
@pytest.mark.parametrize("length", [64, 48])
def test_a_move_by_nothing_changes_nothing(task, length):
    model = ms.wrap(small(task), horizon=HORIZON)
    moved = ms.move(model, ms.fit(model, PHASE, 1), PHASE.at(0.2)[0, -length:], by=0)
    assert_close(moved.after, moved.before, atol=1e-4, rtol=1e-3)
    assert len(moved.to_frame()) == 3 * HORIZON and "no change" in repr(moved)
