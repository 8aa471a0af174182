"""The conformance suite on a GPU. Without one it runs on pretend GPUs, among the slow tests."""

from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from unittest.mock import patch

import pretend
import pytest
import small
import torch
from accelerate import dispatch_model
from transformers.integrations import flash_attention

import manifold_steer as ms
from manifold_steer_adapters.conformance import LanguageModel
from manifold_steer_adapters.language import flash

IS_REAL = torch.cuda.is_available()

pytestmark = [] if IS_REAL else [pytest.mark.slow]
only_real = pytest.mark.skipif(not IS_REAL, reason="needs a GPU")


@contextmanager
def pretending():
    """Pretend GPUs, and plain attention in the place of the flash kernel."""
    kernel = partial(flash._attend, None)
    with pretend.gpus(), patch.object(flash_attention, "_flash_attention_forward", kernel):
        yield


def whole(dtype):
    return small.model("llama").to("cuda", dtype)


def split():
    """The first block on the first GPU and the last on the last. The second stays in CPU memory."""
    last = torch.cuda.device_count() - 1 if IS_REAL else 1
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], 0)
    places["model.layers.1"] = "cpu"
    places |= dict.fromkeys(["model.layers.2", "model.norm", "lm_head"], last)
    return dispatch_model(small.model("llama"), places)


def with_flash_attention():
    model = whole(torch.bfloat16)
    if not IS_REAL:
        model.config._attn_implementation_internal = "flash_attention_2"
    elif find_spec("flash_attn"):
        model.set_attn_implementation("flash_attention_2")
    else:
        pytest.skip("needs the flash-attn package")
    return model


def with_static_cache():
    """On a real GPU, `generate` then compiles its steps."""
    model = whole(torch.float32)
    model.generation_config.cache_implementation = "static"
    model.generation_config.disable_compile = not IS_REAL
    return model


MODELS = [
    pytest.param(partial(whole, torch.float32), id="float32", marks=only_real),
    pytest.param(partial(whole, torch.bfloat16), id="bfloat16", marks=only_real),
    pytest.param(split, id="split"),
    pytest.param(with_flash_attention, id="flash attention"),
    pytest.param(with_static_cache, id="static cache"),
]


class TestOnGpu(LanguageModel):
    @pytest.fixture(scope="class", params=MODELS)
    @classmethod
    def subject(cls, request):
        with nullcontext() if IS_REAL else pretending():
            hf = request.param()
            tolerance = 0.016 if hf.dtype == torch.bfloat16 else 1e-4
            model = ms.wrap(hf, small.tokenizer())
            is_thread_safe = request.param is not split  # its offloaded weights come and go
            yield small.subject(
                model, hf, "model.layers", tolerance=tolerance, is_thread_safe=is_thread_safe
            )
