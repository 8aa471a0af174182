"""Scores and verdicts, on a model whose geometry is known and on controls that have none."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import toy
from scipy import stats
from torch.testing import assert_close

import manifold_steer as ms
from manifold_steer.evaluation import metrics
from manifold_steer.evaluation.bootstrap import Bootstrap
from manifold_steer.manifolds.paths.pullback import recovery


@pytest.fixture(scope="module")
def ring():
    model, concept = toy.world()
    return model, concept, ms.fit(model, concept, 1)


@pytest.fixture(scope="module")
def result(ring):
    return ms.compare(ring[0], ring[2])


def test_scores_of_a_perfect_path_and_of_one_that_never_moves(ring):
    manifold = ring[2]
    u = torch.linspace(0, 4, 9, dtype=torch.float64)[None, :, None]
    natural = manifold.behavior(u)[None]
    perfect, stuck = (
        metrics.scores(manifold, {"behavior": x}, u)
        for x in (natural, natural[:, :, :1].expand_as(natural))
    )
    assert perfect["tracking_error"] < 1e-9 and perfect["on_track"] == perfect["visited"] == 1
    assert stuck["energy"] < 1e-9 and stuck["visited"] == 0
    assert float(stuck["on_track"]) == pytest.approx(3 / 9)
    assert_close(
        stuck["tracking_error"][0, 0],
        -(natural[0, 0] * natural[0, 0, 0]).sqrt().sum(-1).log().mean(),
    )
    assert metrics.scores(manifold, {"behavior": natural[:, :, :5]}, u[:, :5])["on_track"].isnan()


def test_a_real_ring_gets_the_claim(result):
    assert result.claims_geometry and result.verdict.startswith(
        "The manifold beat the straight line"
    )
    rows = [
        "manifold",
        "linear",
        "polyline",
        "norm-matched",
        "paper-linear",
        "shuffled",
        "unsteered",
    ]
    assert list(result.table.index) == rows
    assert (
        result.table.loc["manifold", "on_track"] == 1 > 0.8 > result.table.loc["linear", "on_track"]
    )
    assert (result.table["tracking_error_low"] < result.table["tracking_error_high"]).all()


def test_compare_scores_what_steer_gives(ring):
    model, _, manifold = ring
    inputs = [x for x, _ in manifold.held_out[:3]]
    result = ms.compare(model, manifold, inputs, pairs=[("v8", "v2")], write="shift")
    for path in ("manifold", "linear", "polyline"):
        assert_close(
            result.examples[path].probs,
            ms.steer(model, manifold, inputs, "v8", "v2", path, "shift").probs,
        )
    ends = result.examples["paper-linear"].probs[0, [0, -1]]
    assert_close(ends, model.model(manifold.centroids[[8, 2]]))
    assert "too few" in result.verdict and not result.claims_geometry


def test_shuffled_labels_get_no_claim():
    shuffler = random.Random(0)
    model, concept = toy.world(labels=lambda names: shuffler.sample(names, len(names)))
    result = ms.compare(model, ms.fit(model, concept, 1))
    assert not result.claims_geometry and "does not do this task" in result.verdict


def test_a_scrambled_order_can_be_followed_yet_gets_no_claim(ring):
    model, concept, _ = ring
    scrambled = [concept.values[i] for i in (0, 4, 8, 1, 6, 3, 9, 5, 2, 7)]
    model = ms.wrap(
        model.model, layers="blocks", readout=lambda p: p[:, [int(v[1:]) for v in scrambled]]
    )
    result = ms.compare(
        model,
        ms.fit(
            model, ms.Concept(concept.examples, scrambled, "circle", held_out=concept.held_out), 1
        ),
    )
    assert result.table.loc["manifold", "on_track"] > 0.7 and result.tests.loc["linear", "low"] > 0
    assert not result.claims_geometry and "no better than shuffled orders" in result.verdict


def test_a_site_that_does_nothing_gets_no_claim(ring):
    model, concept, _ = ring
    assert "does not steer" in ms.compare(model, ms.fit(model, concept, 0)).verdict


def test_a_random_language_model_gets_no_claim(tiny, days):
    result = ms.compare(tiny, days, pairs=6, waypoints=8)
    assert not result.claims_geometry and "does not do this task" in result.verdict


def test_no_write_has_no_side_effects_where_logits_are_large(gpt2, months):
    result = ms.compare(gpt2, months, pairs=2, waypoints=2, paths=["manifold", "unsteered"])
    assert result.table.loc["unsteered", "side_effects"] < 1e-4


def test_side_effects_are_the_divergence_over_other_tokens(tiny, days):
    prompt, tokenizer = "Today is", tiny.tokenizer
    result = ms.compare(tiny, days, [prompt], pairs=[(0, 3)], waypoints=2, paths=["manifold"])
    spellings = [
        tokenizer.encode(s + d)
        for day in days.values
        for d in (day, day.lower())
        for s in ("", " ")
    ]
    outside = sorted(set(range(len(tokenizer))) - {ids[0] for ids in spellings if len(ids) == 1})

    def distribution():
        return (
            tiny.model(torch.tensor([tokenizer.encode(prompt)]))
            .logits[0, -1, outside]
            .softmax(0)
            .detach()
        )

    with ms.steering(tiny, days, to=3):
        steered = distribution()
    found = result.examples["manifold"].results["side_effects"][0, 1]
    assert float(found) == pytest.approx(stats.entropy(distribution(), steered), rel=1e-3)


def test_the_interval_counts_groups_and_not_their_copies():
    effects = np.random.default_rng(0).normal(size=30)
    score = torch.tensor(np.repeat(effects, 20))[:, None].expand(-1, 8)
    low, high = Bootstrap(np.repeat(range(30), 20), 8, 0).interval(score)
    assert high - low == pytest.approx(2 * 1.96 * stats.sem(effects), rel=0.1)


def test_isometry_of_arcs_is_high_even_for_the_nulls_and_that_of_chords_is_not(result, ring):
    table = result.isometry.table
    assert (table["arc"] > 0.9).all()
    assert (
        table.loc["fitted", "chord"]
        > 0.8
        > 0.3
        > table.loc[["shuffled", "random"], "chord"].abs().max()
    )
    assert ms.isometry(ring[2], interior=2).table.loc["fitted", "arc"] > 0.95
    drawn = result.isometry.mds(9)["activation chords"]
    assert_close(
        torch.cdist(drawn, drawn), result.isometry.distances["activation chords"], atol=1e-4, rtol=0
    )


def test_scan_tells_readable_from_writable_and_takes_the_earliest(ring):
    model, concept, manifold = ring
    scan = ms.scan(model, concept)
    assert list(scan.table["verdict"]) == ["readable only", "writable", "writable"]
    chosen = ms.fit(model, concept)
    assert scan.layer == chosen.layer == 1
    assert_close(chosen.point(2.5), manifold.point(2.5))


def test_pullback_recovers_the_ring_from_the_chord(ring):
    model, _, manifold = ring
    result = ms.compare(
        model, manifold, paths=["linear", "pullback"], pairs=[(0, 4), (7, 1)], prompts=2
    )
    row = result.table.loc["pullback"]
    assert row["recovery"] > 0.8 > 0.5 > row["chord_recovery"]
    assert row["tracking_error"] < result.table.loc["linear", "tracking_error"] / 20
    hurried = ms.steer(model, manifold, [manifold.held_out[0][0]], 0, 4, ms.Pullback(steps=1))
    assert "did NOT converge" in repr(hurried)


def test_pullback_follows_the_users_own_targets(ring):
    model, _, manifold = ring
    targets = manifold.behavior(torch.tensor([[2.0], [3], [4], [3], [2]]))
    run = ms.steer(
        model, manifold, [manifold.held_out[0][0]], 2, 3, "pullback", waypoints=5, targets=targets
    )
    assert run.reached.tolist() == [[2, 3, 4, 3, 2]] and run.notes["converged"]


def test_recovery_of_a_half_circle_by_its_diameter():
    t = torch.linspace(0, 1, 400, dtype=torch.float64)
    arc, chord = (
        torch.stack([(t * torch.pi).cos(), (t * torch.pi).sin()], 1),
        torch.stack([1 - 2 * t, 0 * t], 1),
    )
    assert_close(
        recovery(torch.stack([arc, chord]), torch.stack([arc, arc])).float(),
        torch.tensor([1.0, 0]),
        atol=0.01,
        rtol=0,
    )


def test_without_gradients_nothing_unoptimised_comes_back(ring):
    model, concept, manifold = ring
    cut = ms.wrap(model.model, layers="blocks", readout=torch.detach)
    with pytest.raises(RuntimeError, match="No gradient"):
        ms.steer(cut, manifold, [concept.examples[0][0]], 0, 4, "pullback")
    with pytest.raises(RuntimeError, match="No gradient"):
        ms.tune(cut, manifold, concept)


@pytest.mark.parametrize("kinds", [("circle",), ("line", "circle")])
def test_tune_repairs_a_bent_spline_on_unseen_inputs(kinds, tmp_path):
    model, concept = toy.world((4, 6)[-len(kinds) :], kinds)
    fitted = ms.fit(model, concept, 1)
    bent = replace(fitted, spline=fitted.spline.through(0.7 * fitted.spline.controls))
    tuned = ms.load(ms.tune(model, bent, concept, steps=30).save(tmp_path / "tuned.safetensors"))
    before, after = (
        ms.compare(model, m, paths="manifold").table["tracking_error"].item() for m in (bent, tuned)
    )
    assert after < before / 3 and tuned.tuning["error_after"] < tuned.tuning["error_before"]
    assert torch.equal(tuned.behavior.spline.controls, fitted.behavior.spline.controls)


def test_tune_never_uses_held_out_inputs_and_never_makes_things_worse(ring):
    model, concept, manifold = ring
    with pytest.raises(ValueError, match="held-out"):
        ms.tune(model, manifold, [x for x, _ in manifold.held_out])
    tuning = ms.tune(model, manifold, concept, steps=1, penalties=[0]).tuning
    assert tuning["error_after"] <= tuning["error_before"]


@pytest.mark.parametrize("kinds", [("line", "line"), ("line", "circle"), ("circle", "circle")])
def test_on_a_surface_one_axis_moves_and_each_input_keeps_the_other(kinds):
    model, concept = toy.world((5, 8), kinds)
    manifold = ms.fit(model, concept, 1)
    inputs = [x for x, value in manifold.held_out[:40] if value in ("v3", "v18", "v39")]
    run = ms.steer(model, manifold, inputs, 1, 4, axis="b", waypoints=4)
    assert run.reached.tolist() == [[[row, column] for column in (1, 2, 3, 4)] for row in (0, 2, 4)]
    given = ms.steer(model, manifold, inputs, 1, 4, axis=1, waypoints=4, coordinates=(3, 0))
    assert (given.reached[..., 0] == 3).all()
    result = ms.compare(
        model, manifold, paths=["manifold", "geodesic", "linear", "shuffled"], axis="b", prompts=4
    )
    assert result.claims_geometry
    assert result.table.loc["manifold", "drift"] == 0 < result.table.loc["shuffled", "drift"]
    assert result.table.loc["manifold", "visited"] == 1 > result.table.loc["linear", "visited"]


def test_json_is_strict_and_holds_the_table(result, tmp_path):
    saved = json.loads(result.save(tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    assert saved["verdict"] == result.verdict
    assert saved["table"][1]["energy"] == result.table.loc["linear", "energy"]
    with pytest.raises(ValueError, match="must end in"):
        result.save(tmp_path / "r.pdf")


def test_compare_asks_for_inputs_when_none_are_held_out(ring):
    with pytest.raises(ValueError, match="Pass inputs="):
        ms.compare(ring[0], replace(ring[2], held_out=()))
