"""Waypoints that are not run have the plain hook's outputs, or else they are run."""

import pytest
import small
import torch
import toy
from torch import nn

import manifold_steer as ms
from manifold_steer_adapters.conformance.any_model import written


def steered_and_hooked(model, manifold, x, path):
    """The outputs of `steer`, those of a plain hook, and how many waypoints `steer` ran."""
    network, rows = model.model, []
    with network.blocks[2].register_forward_hook(lambda _, args, out: rows.append(len(out))):
        run = ms.steer(model, manifold, [x], 0, 3, path, "full", waypoints=200)
    with network.blocks[1].register_forward_hook(lambda *_: run.points):
        return run.outputs[0], network(x.expand(200, -1)).detach(), sum(rows)


@pytest.fixture(scope="module")
def ring():
    model, concept = toy.world()
    return model, ms.fit(model, concept, 1), concept.held_out[0][0]


@pytest.mark.parametrize(("path", "most"), [("linear", 40), ("manifold", 100), ("polyline", 100)])
def test_few_waypoints_of_a_smooth_path_are_run(ring, path, most):
    found, expected, rows = steered_and_hooked(*ring, path)
    assert (found - expected).abs().max() < 1e-4
    assert rows < most


@pytest.mark.parametrize("gives", ["distribution", "vector"])
@pytest.mark.parametrize("roughness", [torch.relu, torch.sign])
def test_a_kink_or_a_jump_in_the_model_is_run_plainly(roughness, gives):
    class Rough(nn.Module):
        def forward(self, h):
            return h + 0.05 * roughness(h)

    model, concept = toy.world()
    model.model.blocks[2] = Rough()
    if gives == "vector":
        model.model.register_forward_hook(lambda _, args, output: 2 * output)
    model = ms.wrap(model.model, layers="blocks")
    manifold = ms.fit(model, concept, 1)
    found, expected, rows = steered_and_hooked(model, manifold, concept.held_out[0][0], "linear")
    assert (found - expected).abs().max() < 1e-5 and rows >= 200


def test_one_stray_waypoint_of_a_users_path_is_not_smoothed_over(ring):
    class Stray(ms.Path):
        name = "stray"

        def route(self, trip):
            points = torch.linspace(0, 1, 200)[None, :, None] * trip.points[:, -1:]
            points[:, 93] = trip.points[:, 0]
            return ms.Route(points, trip.coordinates)

    found, expected, _ = steered_and_hooked(*ring, Stray())
    assert (found - expected).abs().max() < 1e-5


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_a_language_model_gives_the_hooks_probabilities(name):
    hf = small.model(name)
    subject = small.subject(ms.wrap(hf, small.tokenizer()), hf, "model.layers")
    manifold, prompt = ms.fit(subject.model, subject.concept, 0), subject.inputs[1]
    run = ms.steer(subject.model, manifold, [prompt], 0, 1, waypoints=60)
    for place, probs in zip(run.coordinates, run.probs[0], strict=True):
        expected = subject.hooked(prompt, 0, written(manifold, place))
        torch.testing.assert_close(probs, expected, atol=1e-4, rtol=1e-2)


@pytest.mark.slow
def test_every_waypoint_of_gpt2s_months_is_the_hooks(gpt2, months):
    tokenizer, basis = ms.wrap(gpt2).tokenizer, months.subspace.basis.float()
    ids = torch.tensor([tokenizer.encode("The lease ran out in")])
    spellings = [
        [tokenizer.encode(space + word) for word in (month, month.lower()) for space in ("", " ")]
        for month in months.values
    ]
    tokens = [[own[0] for own in month if len(own) == 1] for month in spellings]
    for path, end in (("linear", "June"), ("manifold", "March")):
        run = ms.steer(gpt2, months, ids, "January", end, path, waypoints=100)

        def write(module, args, hidden, points=run.points):
            hidden[:, -1] += (points - hidden[:, -1]) @ basis @ basis.T

        with gpt2.transformer.h[10].register_forward_hook(write), torch.no_grad():
            probs = gpt2(ids.expand(100, -1), logits_to_keep=1).logits[:, -1].softmax(-1)
        expected = torch.stack([probs[:, own].sum(dim=1) for own in tokens], dim=1)
        assert (run.probs[0, :, :12] - expected).abs().max() < 1e-4
