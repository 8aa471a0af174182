"""Tokens that prompts share, or that a scan needs at every layer, run only once."""

import pytest
import small
import torch
import zoo
import zoo_trial

import manifold_steer as ms
from manifold_steer.running.capturing import capture
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import NextAnswer
from manifold_steer.running.site import Site
from manifold_steer_adapters.language.causal import CausalLM

JOBS = zoo_trial.JOBS
SITES = [Site(1), Site(2, (2,)), Site(2, ("all",))]


def few_shot_prompts():
    """Two long openings, each with endings of mixed lengths. Some repeat, or begin others."""
    openings = [list(x) for x in zoo_trial.random_prompts([30, 24])]
    endings = [list(x) for x in zoo_trial.random_prompts([2, 3, 4, 5] * 2, seed=1)]
    endings += [endings[0], endings[3][:2]]
    return [opening + ending for opening in openings for ending in endings]


def short_alike(count):
    (opening,) = zoo_trial.random_prompts([3], seed=2)
    return [[*opening, 10 + index // 12, 30 + index % 12] for index in range(count)]


PROMPTS = {
    "few-shot": few_shot_prompts,
    "beside a longer row": lambda: short_alike(96) + zoo_trial.random_prompts([120]),
    "beside longer prompts": lambda: short_alike(144) + zoo_trial.random_prompts([20, 20]),
}


def assert_is_as_alone(model, prompts, job):
    items, readout = model.encode(prompts, ()), NextAnswer(job.values)
    activations, outputs = capture(model, items, SITES, readout)
    torch.testing.assert_close(activations, capture(model, items, SITES)[0], atol=1e-4, rtol=1e-4)
    for item, found in list(zip(items, outputs["behavior"], strict=True))[::-9]:
        alone = model.run([item], Intervention(), readout)["behavior"][0, 0]
        torch.testing.assert_close(found, alone, atol=0, rtol=1e-3)


def counting_tokens(hf):
    counts = []
    embedding = hf.get_input_embeddings()
    return counts, embedding.register_forward_hook(lambda _, ids, __: counts.append(ids[0].shape))


@pytest.mark.parametrize("prompts", PROMPTS.values(), ids=PROMPTS)
@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_neo", "llama4_text", "mamba"])
def test_packed_prompts_give_what_each_gives_alone(name, job, prompts):
    """GPT-Neo counts its window in slots, Llama 4 attends in chunks, and Mamba takes no mask."""
    assert_is_as_alone(ms.wrap(zoo.model(name), small.tokenizer()), prompts(), job)


def test_a_model_with_some_half_precision_weights_is_not_packed_unchecked():
    hf = zoo.model("gpt_neo")
    hf.register_parameter("half_one", torch.nn.Parameter(torch.zeros(4, dtype=torch.bfloat16)))
    assert_is_as_alone(ms.wrap(hf, small.tokenizer()), short_alike(96), JOBS["last token"])


def test_a_shared_opening_runs_once():
    hf, prompts = zoo.model("llama"), few_shot_prompts()
    model = ms.wrap(hf, small.tokenizer())
    counts, counting = counting_tokens(hf)
    with counting:
        capture(model, model.encode(prompts, ()), SITES, NextAnswer(JOBS["last token"].values))
    distinct = {tuple(prompt[: end + 1]) for prompt in prompts for end in range(len(prompt))}
    longest = max(map(len, prompts))  # The check's passes are no wider than this.
    assert sum(rows * slots for rows, slots in counts if slots > longest) == len(distinct)
    assert sum(rows for rows, slots in counts if slots <= longest) <= 8


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_scan_runs_its_prompts_once_for_all_layers_and_scores_the_same(dtype, monkeypatch):
    hf = zoo.model("llama", dtype)
    model = ms.wrap(hf, small.tokenizer())

    def scanned():
        counts, counting = counting_tokens(hf)
        with counting:
            ms.scan(model, ms.concepts.weekdays())  # The checks are made here, and remembered.
            counts.clear()
            return ms.scan(model, ms.concepts.weekdays()).table, len(counts)

    shared, shared_passes = scanned()
    monkeypatch.setattr(CausalLM, "for_layer_by_layer", lambda self: self)
    apart, passes = scanned()
    assert shared.equals(apart)
    assert passes - shared_passes == zoo.DEPTH - 1
