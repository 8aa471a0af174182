"""Steering a generation adds no transfer, and no wait for the GPU, to any token after the first."""

from collections import Counter
from contextlib import nullcontext

import dials
import pretend
import pytest
import small
import torch
from families import FAMILIES, PROMPTS

import manifold_steer as ms

FEW, MANY = 3, 6  # new tokens


@pytest.fixture(scope="module")
def manifolds():
    model, weekdays = FAMILIES["llama"]().wrap(), ms.concepts.weekdays()
    places = {day: (index % 3, index // 3) for index, day in enumerate(weekdays.values)}
    sheet = ms.Concept(weekdays.examples, weekdays.values, ("line", "line"), coordinates=places)
    return {
        "curve": ms.fit(model, weekdays, 1, rank=4),
        "two layers": ms.fit(model, weekdays, [0, 2], rank=4),
        "texts": ms.fit(model, dials.levels(), [0, 1], fluency=3),
        "surface": ms.fit(model, sheet, 1, rank=4),
    }


def per_token(block, spread=False, **settings):
    """The transfers and waits that the later tokens cost, by the line that caused each."""
    family = FAMILIES["llama"]()
    batch = small.tokenizer()(PROMPTS, padding=True, padding_side="left", return_tensors="pt")
    counts = []
    with pretend.gpus() as log:
        family.spread() if spread else family.to("cuda")
        ids, mask = batch.input_ids.to("cuda"), batch.attention_mask.to("cuda")
        for tokens in (FEW, MANY):
            with block(family):
                log.transfers.clear()
                log.waits.clear()
                length = {"min_new_tokens": tokens, "max_new_tokens": tokens}
                family.module.generate(ids, attention_mask=mask, **length, **settings)
                counts.append((Counter(log.transfers), Counter(log.waits)))
    return [(many - few).total() / (MANY - FEW) for few, many in zip(*counts, strict=True)]


def unsteered(family):
    return nullcontext()


@pytest.mark.parametrize(
    ("manifold", "options"),
    [
        ("curve", {"write": "subspace"}),
        ("curve", {"write": "shift"}),
        ("curve", {"write": "shift", "positions": "generated"}),
        ("two layers", {"write": "shift", "positions": "all"}),
        ("curve", {"write": "transport", "positions": "generated"}),
        ("texts", {}),
        ("surface", {"write": "shift", "positions": "generated"}),
    ],
)
def test_a_token_costs_what_it_does_unsteered(manifolds, manifold, options):
    def steered(family):
        fitted = manifolds[manifold]
        return ms.steering(family.wrap(), fitted, fitted.values[:2], **options)

    assert per_token(steered) == per_token(unsteered)


@pytest.mark.parametrize(
    "settings",
    [
        {"spread": True},
        {"cache_implementation": "static", "disable_compile": True},
        {"num_beams": 2},
    ],
    ids=["two GPUs", "static cache", "beams"],
)
def test_that_holds_for_other_ways_to_generate(manifolds, settings):
    def steered(family):
        return ms.steering(family.wrap(), manifolds["two layers"], "Friday", positions="generated")

    assert per_token(steered, **settings) == per_token(unsteered, **settings)


@pytest.mark.parametrize("manifold", ["curve", "texts"])
def test_it_holds_for_our_own_generate(manifolds, manifold):
    """The texts' perplexities are found afterwards, and only `generate` itself is counted."""
    family, fitted = FAMILIES["llama"](), manifolds[manifold]
    plain_generate, counts = family.module.generate, []

    def counted(*args, **kwargs):
        before = len(log.transfers), len(log.waits)
        ids = plain_generate(*args, **kwargs)
        counts.append([len(log.transfers) - before[0], len(log.waits) - before[1]])
        return ids

    family.module.generate = counted
    with pretend.gpus() as log:
        family.to("cuda")
        for tokens in (FEW, MANY):
            length = {"min_new_tokens": tokens, "max_new_tokens": tokens}
            ms.generate(family.wrap(), fitted, PROMPTS, fitted.values[0], do_sample=False, **length)
    assert [(many - few) / (MANY - FEW) for few, many in zip(*counts, strict=True)] == per_token(
        unsteered
    )


def test_a_hook_that_goes_through_the_cpu_is_noticed():
    def through_the_cpu(family):
        block = family.module.model.layers[1]
        return block.register_forward_hook(lambda _, __, hidden: hidden.cpu().to(hidden.device))

    added = torch.tensor(per_token(through_the_cpu)) - torch.tensor(per_token(unsteered))
    assert added.tolist() == [2, 2]
