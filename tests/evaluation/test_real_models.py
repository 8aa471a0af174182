"""Pretrained weights, against the independent oracle and on templates that the fit never saw."""

import random

import oracle
import pytest

import manifold_steer as ms

SMOLLM = "HuggingFaceTB/SmolLM2-135M"
TWO = ["manifold", "linear"]


@pytest.mark.parametrize(
    ("name", "layer", "tolerance"),
    [("gpt2", 9, 1e-4), (SMOLLM, 26, 1e-4), ("EleutherAI/pythia-70m", 4, 1e-3)],
)
def test_probabilities_are_a_plain_hooks(pretrained, name, layer, tolerance):
    model = pretrained(name)
    reference = oracle.months(model, layer)
    manifold = ms.fit(model, reference.concept(), layer)
    for path, write in (("manifold", "subspace"), ("linear", "full")):
        run = ms.steer(model, manifold, oracle.PROMPTS, "November", "March", path, write, 5)
        expected = reference.steer(10, 14, 5, write, path)
        assert run.engine == "replay"
        assert (
            (run.probs - expected).abs().max()
            < tolerance
            < (expected[:, 0] - expected[:, -1]).abs().max() / 10
        )


def test_months_on_gpt2_get_the_claim(gpt2, months):
    result = ms.compare(gpt2, months, paths=[*TWO, "shuffled"], pairs=8, waypoints=13, prompts=5)
    assert result.claims_geometry
    assert (
        result.table.loc["manifold", "on_track"]
        >= 0.95
        > 0.7
        > result.table.loc["linear", "on_track"]
    )


def test_generation_names_the_month_asked_for(gpt2, months):
    tokenizer = ms.wrap(gpt2).tokenizer
    batch = tokenizer(["The wedding will take place in"] * 12, return_tensors="pt")
    with ms.steering(gpt2, months, to=months.values):
        ids = gpt2.generate(**batch, max_new_tokens=1, do_sample=False, pad_token_id=0)
    assert [tokenizer.decode(row[-1]).strip() for row in ids] == months.values


def test_gpt2_cannot_do_the_papers_arithmetic_and_the_verdict_says_so(gpt2):
    manifold = ms.fit(gpt2, ms.concepts.weekdays("paper"), 10)
    assert "accuracy" in repr(manifold) and "concept mass" in repr(manifold)
    assert (
        "does not do this task"
        in ms.compare(gpt2, manifold, pairs=2, waypoints=3, prompts=2).verdict
    )


@pytest.mark.slow
def test_shuffled_labels_on_gpt2_get_no_claim(gpt2):
    true = ms.concepts.months()
    labels = random.Random(0).sample([value for _, value in true.examples], len(true.examples))
    examples = zip((x for x, _ in true.examples), labels, strict=True)
    manifold = ms.fit(gpt2, ms.Concept(examples, true.values, "circle", held_out=true.held_out), 10)
    assert not ms.compare(gpt2, manifold, pairs=8, waypoints=13, prompts=5).claims_geometry


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("weekdays", 0.95), ("ages", 0.95), ("letters", 0.85)])
def test_on_track_share(gpt2, name, least):
    manifold = ms.fit(gpt2, getattr(ms.concepts, name)(), 10)
    ours, line = ms.compare(gpt2, manifold, paths=TWO, waypoints=20, prompts=10).table["on_track"]
    assert ours >= least > line


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", SMOLLM])
def test_the_scan_finds_a_layer_that_steers(pretrained, name):
    model = pretrained(name)
    manifold = ms.fit(model, ms.concepts.weekdays())
    assert manifold.layer < model.config.num_hidden_layers - 1
    assert (
        ms.compare(model, manifold, paths="manifold", waypoints=13).table["on_track"].item() >= 0.9
    )


@pytest.mark.slow
def test_both_digits_of_an_age_are_steered_on_smollm(pretrained):
    """Its tokenizer spells an age as a space and two digits."""
    model, ages, values = pretrained(SMOLLM), ms.concepts.ages(), range(37, 45)
    examples = [(x, age) for x, age in ages.examples if age in values]
    manifold = ms.fit(model, ms.Concept(examples, values), 23)
    unseen = [x for x, age in ages.held_out if age == 65]
    run = ms.steer(model, manifold, unseen, 37, 44, waypoints=8)
    assert run.engine == "replay" and manifold.task.accuracy > 0.9
    assert (run.reached == run.coordinates).float().mean() > 0.9


@pytest.mark.slow
def test_a_write_at_the_months_own_word_changes_the_later_answer(gpt2):
    manifold = ms.fit(gpt2, ms.concepts.months(marked=True), 3)
    ours, line = ms.compare(
        gpt2, manifold, paths=TWO, pairs=[(0, 5), (6, 11)], waypoints=11, prompts=4
    ).table["on_track"]
    assert ours > 0.8 > line
