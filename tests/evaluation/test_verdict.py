"""Whole fits and comparisons in which a verdict could say too much, or a fit be quietly poor."""

import importlib
import json
import random
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import toy
from torch.testing import assert_close

import manifold_steer as ms
from manifold_steer.concepts.templates import filled
from manifold_steer.evaluation import metrics
from manifold_steer.evaluation.findings import order
from manifold_steer.evaluation.layout import Layout

BRIEF = {"paths": ["manifold", "linear"], "prompts": 6, "pairs": 10, "waypoints": 9}


@pytest.fixture(scope="module")
def ring():
    model, concept = toy.world()
    return model, concept, ms.fit(model, concept, 1)


@pytest.fixture(scope="module")
def distilgpt2(pretrained):
    return ms.wrap(pretrained("distilbert/distilgpt2"))


def reading(model, readout):
    return ms.wrap(model.model, layers="blocks", readout=readout)


def statuses(result):
    return result.findings["status"].to_dict()


# The findings


@pytest.mark.slow
@pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="4 of these 40 seeds are claimed, and 7% of 200"
)
def test_four_unequal_clusters_are_claimed_at_most_once_in_twenty(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    benchmark = importlib.import_module("verdict")
    family = benchmark.KEPT_BACK["four unequal clusters"]
    outcomes = [benchmark.synthetic(family, seed) for seed in range(2000, 2040)]
    assert outcomes.count("claimed") <= 2


def test_the_findings_survive_a_file_and_need_no_unsteered_row(ring, tmp_path):
    model, _, manifold = ring
    loaded = ms.load(manifold.save(tmp_path / "ring.safetensors"))
    result = ms.compare(model, loaded, **BRIEF)
    assert result.claims_geometry and list(result.table.index) == ["manifold", "linear"]
    assert result.findings.equals(ms.compare(model, manifold, **BRIEF).findings)
    saved = json.loads(result.save(tmp_path / "r.json").read_text())["findings"]
    assert [row["status"] for row in saved] == ["holds"] * 5 + ["untested"]


def test_the_hidden_unsteered_errors_are_those_of_the_row(ring):
    result = ms.compare(ring[0], ring[2], **BRIEF | {"paths": ["manifold", "unsteered"]})
    for name, errors in result.unsteered.items():
        assert_close(errors, result.scores["unsteered"][name], equal_nan=True)


def test_inputs_that_the_fit_saw_and_copies_give_no_verdict(ring):
    model, concept, manifold = ring
    seen = [example for example, _ in concept.examples[:8]]
    for inputs in (seen, [x.numpy() for x in seen], [concept.held_out[0][0]] * 8):
        result = ms.compare(model, manifold, inputs, **BRIEF)
        assert result.verdict.startswith("No verdict") and not result.claims_geometry


@pytest.mark.parametrize("count", [4, 5])
def test_a_small_ring_keeps_its_other_findings(count):
    model, concept = toy.world((count,))
    result = ms.compare(model, ms.fit(model, concept, 1), **BRIEF)
    found = statuses(result)
    assert found.pop("order") == found.pop("unseen") == "untested"
    assert set(found.values()) == {"holds"}, result.findings.to_csv()


def test_an_older_file_of_prompts_says_why_its_order_is_untested(days):
    found = order(Layout.of(replace(days, evidence=None)))
    assert found.status == "untested" and "fit it again" in found.sentence


def test_an_invented_order_of_nouns_passes_only_with_its_cue_words(distilgpt2):
    nouns = random.Random(0).sample(ms.concepts.grid(walks=1).words, 16)
    templates = ["{x} {value}, {x} {value}, {x}", "{x} means {value}. So {x} means"]
    examples = [(filled(t, nouns, i), noun) for t in templates for i, noun in enumerate(nouns)]
    layout = Layout.of(ms.fit(distilgpt2, ms.Concept(examples, nouns, "circle"), 4))
    assert order(replace(layout, sets=None)).status == "holds"
    assert order(layout).status == "fails"


def test_a_graphs_order_is_put_down_to_its_context(distilgpt2):
    manifold = ms.fit(distilgpt2, ms.concepts.grid(2, 3, walks=2, length=24), 1)
    layout = Layout.of(manifold)
    assert layout.cues == "context" and not layout.is_thinned


# The task, under any readout


class Named(ms.Readout):
    def __init__(self, columns, names=None, scale=lambda shares: shares):
        self.columns, self.scale = columns, scale
        self.labels = names or [f"v{column}" for column in columns]

    def read(self, output):
        return self.scale(output[:, self.columns])


SCRAMBLED = [3, 1, 4, 0, 5, 9, 2, 6, 8, 7]


def test_columns_in_another_order_are_refused_until_they_are_named(ring):
    model, concept, manifold = ring
    with pytest.raises(ValueError, match="another order than the values"):
        ms.fit(reading(model, lambda shares: shares[:, SCRAMBLED]), concept, 1)
    named = reading(model, Named(SCRAMBLED))
    inputs = [concept.held_out[0][0]]
    run = ms.steer(named, ms.fit(named, concept, 1), inputs, "v1", "v4")
    assert_close(run.probs, ms.steer(model, manifold, inputs, "v1", "v4").probs)


def test_wrong_labels_get_no_claim_under_any_readout(ring):
    model, concept, _ = ring
    shifted = [(i + 5) % 10 for i in range(10)]
    readouts = [
        (Named(shifted, concept.values), "fails"),
        (Named(shifted, concept.values, scale=torch.log), "fails"),
        (lambda shares: shares[:, shifted].log(), "untested"),
        (lambda shares: shares[:, shifted] @ model.model.keys, "untested"),
    ]
    for readout, status in readouts:
        wrapped = reading(model, readout)
        result = ms.compare(wrapped, ms.fit(wrapped, concept, 1), **BRIEF)
        assert statuses(result)["task"] == status and not result.claims_geometry


def test_unnamed_logits_that_are_right_pass_the_task(ring):
    assert ms.fit(reading(ring[0], torch.log), ring[1], 1).task.accuracy == 1


def test_answers_may_differ_from_the_values(ring):
    model, concept, _ = ring
    halves = reading(model, lambda shares: shares.unflatten(1, (2, 5)).sum(-1))
    answers = {value: ["cold" if i < 5 else "warm"] for i, value in enumerate(concept.values)}
    weather = ms.Concept(
        concept.examples, concept.values, "circle", held_out=concept.held_out, answers=answers
    )
    manifold = ms.fit(halves, weather, 1)
    assert (manifold.task.accuracy, manifold.task.chance) == (1, 0.5)
    result = ms.compare(halves, manifold, **BRIEF)
    assert result.table.loc["manifold", "wrong_answer"] < 0.1
    assert statuses(result)["steers"] == "holds"

    commanded = torch.tensor([[[0.0], [4.4], [4.6], [9.0]]], dtype=torch.float64)
    always_cold = {"behavior": torch.tensor([0.9, 0.1]).expand(1, 1, 4, 2)}
    assert metrics.scores(manifold, always_cold, commanded)["wrong_answer"] == 0.5


def test_a_trailing_space_is_named_and_no_layer_is_tried(distilgpt2):
    days = ms.concepts.weekdays()
    spaced = ms.Concept([(f"{x} ", day) for x, day in days.examples[:21]], days.values, "circle")
    with pytest.raises(ValueError, match=r"prompts end in a space.*pass layer="):
        ms.fit(distilgpt2, spaced)


def test_fit_refuses_to_pick_a_layer_where_none_steers():
    model, concept = toy.world()
    model.model.dead_ends = model.model.blocks[:1]
    dead_end = ms.wrap(model.model, layers="dead_ends")
    with pytest.raises(ValueError, match=r"No layer .* steers .* pass layer=0"):
        ms.fit(dead_end, concept)


# Values that are left out


def test_a_left_out_value_plays_no_part_in_the_fit_and_is_reached(ring):
    model, concept, _ = ring
    bridged = ms.fit(model, concept, 1, leave_out=["v2", "v7"])
    spoilt = [(x + 9 * (value in ("v2", "v7")), value) for x, value in concept.examples]
    other = ms.fit(model, ms.Concept(spoilt, concept.values, "circle"), 1, leave_out=["v2", "v7"])
    assert_close(other.point(concept.values), bridged.point(concept.values))
    assert_close(bridged.centroids[2], bridged.point("v2"))
    found = ms.compare(model, bridged, **BRIEF).findings.loc["unseen"]
    assert (found["status"], found["figure"]) == ("holds", 1)


def test_a_value_that_lies_off_the_curve_is_missed():
    model, concept = toy.world()
    model.model.keys[2] *= -2
    moved = [(x * (-2 if value == "v2" else 1), value) for x, value in concept.examples]
    concept = ms.Concept(moved, concept.values, "circle", held_out=concept.held_out)
    result = ms.compare(model, ms.fit(model, concept, leave_out="v2"), **BRIEF)
    assert statuses(result)["unseen"] == "fails" and result.findings.loc["unseen", "figure"] == 0


@pytest.mark.parametrize(
    ("values", "message"),
    [(["v0"], "cannot be left out"), ("v11", "Did you mean"), (list("abc"), "Unknown value")],
)
def test_what_cannot_be_left_out_is_refused(values, message):
    with pytest.raises(ValueError, match=message):
        ms.fit(*toy.world((6,), ("line",)), 1, leave_out=values)


# Numeric labels


def identity():
    layers = {"blocks": torch.nn.Sequential(torch.nn.Identity())}
    return ms.wrap(torch.nn.Sequential(OrderedDict(layers)), layers="blocks")


@pytest.mark.parametrize(("quirk", "noise"), [(1.0, 0.1), (0.0, 1.0)])
def test_only_noise_is_smoothed_away(quirk, noise):
    torch.manual_seed(0)
    labels = torch.arange(50.0)[:, None]
    truth = (labels / 12 + torch.arange(16)).sin() + quirk * torch.randn(50, 16)
    groups = [
        list(zip(truth + 5 * torch.randn(16) + noise * torch.randn(50, 16), range(50), strict=True))
        for _ in range(8)
    ]

    def error(values):
        points = ms.fit(identity(), ms.Concept.from_groups(groups, values), 0).point(labels[:, 0])
        return float(((points - points.mean(0)) - (truth - truth.mean(0))).square().mean())

    assert error(None) < error(range(50)) * (1.05 if quirk else 0.25)


@pytest.mark.parametrize("templates", [1, 3])
def test_years_are_reached_as_well_without_values(distilgpt2, templates):
    texts = ["Between {} and", "He played in {} and", "Results for {} and"][:templates]
    examples = [(text.format(year - 1), year) for text in texts for year in range(1950, 1970)]
    reached = []
    for values in (range(1950, 1970), None):
        manifold = ms.fit(distilgpt2, ms.Concept(examples, values), 4)
        run = ms.steer(distilgpt2, manifold, "It ran in 1980 and", 1950, 1969, waypoints=20)
        reached.append(int((run.reached == run.coordinates.round()).sum()))
    assert reached[1] >= reached[0] > 10


def test_float_labels_on_a_language_model_point_to_texts(tiny):
    with pytest.raises(ValueError, match=r"0\.0743401 would be scored .*from_texts"):
        ms.fit(tiny, ms.Concept([("Bad", 0.0743401), ("Good", 0.9), ("Fine", 0.5)]), 1)


def test_every_binned_label_is_in_range_also_once_saved(tmp_path):
    labels = torch.linspace(0, 1, 200).tolist()
    concept = ms.Concept([(torch.tensor([x, 2 * x]), x) for x in labels], bins=5)
    manifold = ms.load(ms.fit(identity(), concept, 0).save(tmp_path / "binned.safetensors"))
    assert_close(manifold.point([0.0, 1.0]), torch.tensor([[0.0, 0.0], [1.0, 2.0]]))
    with pytest.raises(ValueError, match="outside the fitted range"):
        manifold.point(1.01)


def test_a_place_far_from_every_example_is_refused():
    torch.manual_seed(0)
    places = 2 * torch.rand(2000, 2) - 1
    disc = places[places.norm(dim=1) < 1]
    concept = ms.Concept([(x, tuple(x.tolist())) for x in disc], domain=("line", "line"), bins=12)
    model = identity()
    manifold = ms.fit(model, concept, 0)
    assert_close(manifold.point(disc), disc, atol=1e-4, rtol=0)
    far = [
        lambda: manifold.point((0.95, 0.95)),
        lambda: ms.steer(model, manifold, disc[:1], (0, 0), (0.95, 0.95)),
        lambda: ms.steer(model, manifold, torch.tensor([[0.0, 0.95]]), 0, 0.95, axis=0),
        lambda: ms.compare(model, manifold, disc[:3], pairs=[((0, 0.95), (0.95, 0.95))]),
    ]
    for call in far:
        with pytest.raises(ValueError, match="far from every fitted example"):
            call()
