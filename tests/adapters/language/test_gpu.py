import pytest
import small
import torch
from accelerate import dispatch_model

import manifold_steer as ms
from manifold_steer_adapters.conformance import LanguageModel

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def split():
    """A block on each device that there is, the CPU included."""
    last = torch.cuda.device_count() - 1
    places = dict.fromkeys(("model.embed_tokens", "model.rotary_emb", "model.layers.0"), 0)
    places |= {"model.layers.1": "cpu"} | dict.fromkeys(
        ("model.layers.2", "model.norm", "lm_head"), last
    )
    return dispatch_model(small.model("llama"), places)


class TestOnGpu(LanguageModel):
    @pytest.fixture(scope="class", params=["float32", "bfloat16", "split"])
    @classmethod
    def subject(cls, request):
        hf = (
            split()
            if request.param == "split"
            else small.model("llama").to("cuda", getattr(torch, request.param))
        )
        tolerance = 0.016 if request.param == "bfloat16" else 1e-4
        return small.subject(
            ms.wrap(hf, small.tokenizer()), hf, "model.layers", tolerance=tolerance
        )
