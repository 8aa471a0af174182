"""A sample of what benchmarks/architectures.py runs whole."""

import random

import pytest
import small
import torch
import zoo
import zoo_trial

import manifold_steer as ms

# One architecture for each reason to need a way of its own, with the way for each of the jobs.
WAYS = {
    "llama": ("masked", "masked"),
    "bloom": ("cached", "cached"),
    "qwen3_next": ("cached", "cached"),
    "gemma4_text": ("cached", "cached"),
    "gemma3n_text": ("cached", "cached"),
    "deepseek_v4": ("cached unpadded", "cached unpadded"),
    "mamba": ("cached", "cached stepwise"),
    "openai-gpt": ("skipping", "skipping"),
}
UNSERVED = {"blt", "cpmant", "git", "hrm_text", "prophetnet", "xlm", "xlnet"}
SAMPLE = random.Random(0).sample([name for name in zoo.ARCHITECTURES if name not in UNSERVED], 10)


def built(name, dtype=torch.float32):
    try:
        model = zoo.model(name, dtype)
        model(input_ids=torch.ones(2, 9, dtype=torch.long), use_cache=False)
    except Exception as error:
        if name in WAYS and name in zoo.ARCHITECTURES:
            raise
        pytest.skip(f"This transformers cannot build a small {name}: {error!r:.80}")
    return model


@pytest.mark.parametrize("name", WAYS)
def test_each_kind_of_model_gives_the_hooks_answer_on_its_own_way(name):
    results = [zoo_trial.trial(built(name), job) for job in zoo_trial.JOBS.values()]
    assert all(result.is_right for result in results)
    if zoo.IS_VERSION_5:
        assert tuple(result.way for result in results) == WAYS[name]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", SAMPLE)
def test_a_seeded_sample_gives_the_hooks_answer_on_a_fast_path(name, dtype):
    model = built(name, dtype)
    for job in zoo_trial.JOBS.values():
        result = zoo_trial.trial(model, job)
        assert result.is_right
        assert result.way != "hook", result.hook_reason


@pytest.mark.parametrize("name", ["cpmant", "prophetnet", "xlnet"])
def test_a_model_without_one_vector_for_each_token_is_refused(name):
    model = ms.wrap(built(name), small.tokenizer())
    with pytest.raises(ValueError, match="not one vector for each token"):
        zoo_trial.fitted(model, zoo_trial.JOBS["last token"])


@pytest.mark.parametrize("name", ["gemma3n_text", "deepseek_v4"])
def test_several_residual_streams_are_steered_in_the_users_own_calls(name):
    model, job = ms.wrap(built(name), small.tokenizer()), zoo_trial.JOBS["last token"]
    manifold, prompts = zoo_trial.fitted(model, job), zoo_trial.random_prompts([9, 9])
    expected = ms.steer(model, manifold, prompts, "Monday", "Tuesday", waypoints=2).probs[:, 1, 0]
    with torch.no_grad(), ms.steering(model, manifold, to="Tuesday"):
        probs = model.model(torch.tensor(prompts), use_cache=False).logits[:, -1].softmax(dim=-1)
    monday = [tokens[0] for tokens in zoo_trial.spellings("Monday")]
    torch.testing.assert_close(probs[:, monday].sum(dim=1), expected, rtol=1e-3, atol=0)


def test_the_zoo_refuses_a_model_that_it_has_not_shrunk():
    with pytest.raises(zoo.TooLarge):
        zoo.model("llama", intermediate_size=2**26)
