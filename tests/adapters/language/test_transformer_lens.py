"""Runs under TransformerLens 2, 3 and 4, each with the classes that it has."""

from importlib.metadata import version
from typing import ClassVar
from unittest.mock import patch

import oracle
import pytest
import small
import torch

import manifold_steer as ms
from manifold_steer_adapters.conformance import LanguageModel, LanguageSubject

lens = pytest.importorskip("transformer_lens")
VERSION = int(version("transformer-lens").split(".")[0])
has_hooked = pytest.mark.skipif(VERSION > 3, reason="version 4 has no HookedTransformer")
has_bridge = pytest.mark.skipif(VERSION < 3, reason="version 2 has no TransformerBridge")


def patched(owner, name, value):
    return patch.dict(vars(owner), {name: value})


def bridge(name):
    from transformer_lens.model_bridge import TransformerBridge

    return TransformerBridge.boot_transformers(name, device="cpu")


def subject_of(model, **options):
    def generate(prompts, count, cache, stop=None):
        # Version 2 drops the position embeddings while it generates, if the padding's id is 0.
        with patched(model.tokenizer, "pad_token_id", int(VERSION == 2)):
            ids = model.generate(
                prompts,
                max_new_tokens=count,
                do_sample=False,
                use_past_kv_cache=cache,
                stop_at_eos=stop is not None,
                eos_token_id=stop,
                return_type="tokens",
                verbose=False,
            )
        return ids[:, model.to_tokens(prompts).shape[1] :].tolist()

    def batch(prompts, side):
        ends = [model.to_tokens(x).shape[1] - 1 if side == "right" else -1 for x in prompts]
        with patched(model.tokenizer, "padding_side", side):
            return model(prompts)[range(len(prompts)), ends]

    return LanguageSubject(
        model=model,
        root=getattr(model, "original_model", model),
        sites={i: block.hook_resid_post for i, block in enumerate(model.blocks)},
        tokenizer=model.tokenizer,
        ids=lambda text: model.to_tokens(text)[0].tolist(),
        logits=model,
        generate=generate,
        batch=batch,
        pads=VERSION > 2,
        **options,
    )


@has_hooked
class TestHooked(LanguageModel):
    VARIANTS: ClassVar = {
        "learned": ({}, "replay"),
        "rotary": ({"positional_embedding_type": "rotary", "rotary_dim": 8}, "replay"),
        "window": (
            {"use_local_attn": True, "window_size": 4, "attn_types": ["global", "local", "local"]},
            "replay",
        ),
        "alibi": ({"positional_embedding_type": "alibi"}, "replay"),
    }

    @pytest.fixture(scope="class", params=VARIANTS)
    @classmethod
    def subject(cls, request, tmp_path_factory):
        settings, engine = cls.VARIANTS[request.param]
        config = lens.HookedTransformerConfig(
            n_layers=3,
            d_model=32,
            d_head=8,
            n_ctx=64,
            act_fn="gelu",
            seed=0,
            initializer_range=0.2,
            device="cpu",
            tokenizer_name=small.saved(tmp_path_factory.mktemp("gpt2")),
            **settings,
        )
        return subject_of(lens.HookedTransformer(config).eval(), engine=engine)


@has_bridge
class TestBridge(LanguageModel):
    @pytest.fixture(scope="class", params=["gpt2", "llama"])
    @classmethod
    def subject(cls, request, tmp_path_factory):
        return subject_of(bridge(small.saved(tmp_path_factory.mktemp("model"), request.param)))


LOADERS = {
    "raw": pytest.param(
        lambda: lens.HookedTransformer.from_pretrained_no_processing("gpt2", device="cpu"),
        marks=has_hooked,
    ),
    "centred": pytest.param(
        lambda: lens.HookedTransformer.from_pretrained("gpt2", device="cpu"), marks=has_hooked
    ),
    "bridge": pytest.param(lambda: bridge("openai-community/gpt2"), marks=has_bridge),
}


@pytest.mark.parametrize("load", LOADERS.values(), ids=LOADERS)
def test_gpt2_matches_hugging_face_on_the_same_ids(load, gpt2, months, tmp_path):
    model, reference = load(), oracle.months(gpt2, 9)
    centred = ms.wrap(model).describe()["weights"] == "centred"
    # Centring drops one direction before the PCA, and only a write that spans all is blind to it.
    write = "full" if centred else "subspace"
    manifold = ms.fit(model, reference.concept(ids=True), 9, rank=oracle.RANK)
    run = ms.steer(
        model, manifold, reference.prompt_ids, "November", "March", write=write, waypoints=5
    )
    assert run.engine == "replay"
    assert (run.probs - reference.steer(10, 14, 5, write)).abs().max() < 1e-4

    on_text = ms.load(ms.fit(model, reference.concept(), 9).save(tmp_path / "months.safetensors"))
    with pytest.raises(ValueError, match="centred weights" if centred else "start token: 50256"):
        ms.steer(gpt2, on_text, ["It is"], "May", "June")
    if not centred:
        ours, theirs = (
            ms.steer(m, months, reference.prompt_ids, 0, 3, waypoints=3) for m in (model, gpt2)
        )
        torch.testing.assert_close(ours.probs, theirs.probs, atol=1e-4, rtol=0)
