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


def counting_tokens(hf):
    counts = []
    embedding = hf.get_input_embeddings()
    return counts, embedding.register_forward_hook(lambda _, ids, __: counts.append(ids[0].shape))


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_neo", "llama4_text", "mamba"])
def test_packed_prompts_give_what_each_gives_alone(name, job):
    """GPT-Neo counts its window in slots, Llama 4 attends in chunks, and Mamba takes no mask."""
    model, readout = ms.wrap(zoo.model(name), small.tokenizer()), NextAnswer(job.values)
    items = model.encode(few_shot_prompts(), ())
    activations, outputs = capture(model, items, SITES, readout)
    for row, item in enumerate(items):
        alone, _ = capture(model, [item], SITES)
        torch.testing.assert_close([x[[row]] for x in activations], alone, atol=1e-4, rtol=1e-4)
    plain = model.run(items, Intervention(), readout)["behavior"][:, 0]
    torch.testing.assert_close(outputs["behavior"], plain, atol=0, rtol=1e-3)


def test_a_shared_opening_runs_once():
    hf, prompts = zoo.model("llama"), few_shot_prompts()
    model = ms.wrap(hf, small.tokenizer())
    counts, counting = counting_tokens(hf)
    with counting:
        capture(model, model.encode(prompts, ()), SITES, NextAnswer(JOBS["last token"].values))
    distinct = {tuple(prompt[: end + 1]) for prompt in prompts for end in range(len(prompt))}
    rows, slots = counts[0]  # the later passes are the check's
    assert rows == 2 and len(distinct) <= rows * slots <= 1.1 * len(distinct)
    assert all(shape[0] <= 4 for shape in counts[1:])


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
