"""What runs on NDIF, on a model that the server has spread over two GPUs. This needs no server."""

import pretend
import pytest
import small
import torch
from families import PROMPTS, language
from torch.testing import assert_close

import manifold_steer as ms

pytest.importorskip("anyio._backends._asyncio")  # It cannot be imported after nnsight.
nnsight = pytest.importorskip("nnsight")

from manifold_steer_adapters.remote import jobs  # noqa: E402

pytestmark = pytest.mark.slow

PLAN = jobs.Plan(
    embedding="model.embed_tokens",
    blocks=tuple(f"model.layers.{index}" for index in range(3)),
    head="lm_head",
    memory=2**28,
)


def arriving(model, args, kwargs):
    """The server rebuilds each tensor that the sandbox sends on the model's first GPU."""
    for layer in getattr(kwargs.get("past_key_values"), "layers", ()):
        moved = {name: x.to("cuda:0") for name, x in vars(layer).items() if torch.is_tensor(x)}
        vars(layer).update(moved)


def steer(model, manifold):
    return ms.steer(model, manifold, PROMPTS, "Monday", "Friday", waypoints=3)


def here_and_on_the_server(architecture, layers):
    family = language(architecture)
    manifold = ms.fit(family.wrap(), ms.concepts.weekdays(), layers, rank=4).unchecked()
    here = steer(family.wrap(), manifold)
    with pretend.gpus():
        served = nnsight.TransformersModel(family.module, tokenizer=small.tokenizer())
        family.spread()
        family.module.model.register_forward_pre_hook(arriving, with_kwargs=True)
        return here, steer(jobs.relayed(served, PLAN), manifold)


@pytest.mark.parametrize(
    ("architecture", "layers"), [("llama", 1), ("qwen3", [0, 1]), ("gemma2", 0)]
)
def test_it_is_replayed_and_the_model_never_meets_a_misplaced_cache(architecture, layers):
    here, there = here_and_on_the_server(architecture, layers)
    assert there.hook_reason == ""
    assert_close(there.probs, here.probs)


def test_a_cache_that_was_sent_would_have_failed(monkeypatch):
    monkeypatch.setattr(jobs, "is_spread", lambda cache, device: False)
    with pytest.raises(pretend.DeviceFault, match="cat mixes cuda:0 and cuda:1"):
        here_and_on_the_server("llama", 1)
