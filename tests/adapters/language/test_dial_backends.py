"""A dial that was fitted through one library writes the same text as plain hooks do."""

import dials
import pytest
import small

import manifold_steer as ms
from manifold_steer.manifolds.dials.offsets import adding

PROMPTS = ["Today is", "The fire started on Monday night and"]


def nnsight_model(folder):
    return pytest.importorskip("nnsight").TransformersModel(folder, task="text-generation")


def bridge(folder):
    module = pytest.importorskip("transformer_lens.model_bridge")
    return module.TransformerBridge.boot_transformers(folder, device="cpu")


@pytest.mark.parametrize(("load", "start"), [(nnsight_model, ""), (bridge, "<s>")])
def test_a_wrapped_hugging_face_model(load, start, tmp_path):
    model = load(small.saved(tmp_path))
    dial = ms.fit(model, dials.levels(), layer=[0, 1], fluency=3)
    plain = small.model()
    for row in ms.generate(model, dial, PROMPTS, [1, 3], **dials.GREEDY).itertuples():
        with dials.adding(plain.transformer.h, dial.offsets(row.to)):
            assert row.text == dials.greedy(plain, small.tokenizer(), start + row.prompt)


def test_a_hooked_transformer(tmp_path):
    lens = pytest.importorskip("transformer_lens")
    if not hasattr(lens, "HookedTransformer"):
        pytest.skip("version 4 has no HookedTransformer")
    config = lens.HookedTransformerConfig(
        n_layers=3,
        d_model=32,
        d_head=8,
        n_ctx=64,
        act_fn="gelu",
        seed=0,
        initializer_range=0.2,
        device="cpu",
        tokenizer_name=small.saved(tmp_path),
    )
    model = lens.HookedTransformer(config).eval()
    dial = ms.tune(model, ms.fit(model, dials.levels(), layer=[0, 1]), steps=2, fluency=3)
    layers = [block.hook_resid_post for block in model.blocks]
    for row in ms.generate(model, dial, PROMPTS, [1, 3], **dials.GREEDY).itertuples():
        ids = model.to_tokens(row.prompt)
        with dials.adding(layers, dial.offsets(row.to)):
            whole = model.generate(ids, verbose=False, **dials.GREEDY)
        assert row.text == model.tokenizer.decode(
            whole[0, ids.shape[1] :], skip_special_tokens=True
        )


def test_the_servers_job_writes_what_a_local_model_does(tmp_path):
    """The job that NDIF would run, on an nnsight model that is here."""
    model = nnsight_model(small.saved(tmp_path))
    from manifold_steer_adapters.remote import jobs, writing

    local = ms.wrap(small.model(), small.tokenizer())
    dial = ms.fit(local, dials.levels(), layer=[0, 1], fluency=3)
    blocks = tuple(f"transformer.h.{layer}" for layer in range(3))
    plan = jobs.Plan(embedding="transformer.wte", blocks=blocks, head="lm_head", memory=2**28)
    prompts = local.language().encode_prompts(PROMPTS)
    edits = adding(dial.parts(), dial.dial.offsets[[0, 2]])
    expected = local.language().generate(prompts, edits, dials.GREEDY, seed=0)
    assert writing._generate(model, plan, prompts, edits, dials.GREEDY) == expected
