"""`ms.read` against the model's own hidden states, and against what GPT-2 is known to expect."""

import dials
import pandas as pd
import pytest
import small
import torch
import toy
from browser import opened

import manifold_steer as ms
from manifold_steer.manifolds.placing import place

TEXTS = ["Today is Monday. Tomorrow is", "Rain on Friday", "Snow on Sunday", "Rain on Friday"]


def hidden(model, text, layers):
    """`[token, width]`, with the layers side by side."""
    ids = torch.tensor([small.tokenizer().encode(text)])
    with torch.no_grad():
        states = model(ids, output_hidden_states=True).hidden_states
    return torch.cat([states[layer + 1][0] for layer in layers], dim=-1)


@pytest.mark.parametrize("kind", ["one layer", "two layers", "texts"])
def test_each_token_is_where_its_hidden_state_lies(tiny, kind):
    if kind == "texts":
        manifold = ms.fit(tiny, dials.levels(), layer=[0, 1], fluency=3)
    else:
        layer = 1 if kind == "one layer" else [0, 1]
        manifold = ms.fit(tiny, ms.concepts.weekdays(), layer, rank=8, position=-1)
    tokens = ms.read(tiny, manifold, TEXTS)
    states = torch.cat([hidden(tiny.model, text, manifold.layers) for text in TEXTS])

    assert list(tokens) == ["text", "index", "token", "coordinate", "value", "distance"]
    assert tokens["distance"].tolist() == pytest.approx(manifold.distance(states), abs=1e-4)
    placed = torch.tensor(tokens["value"].notna().tolist())
    assert placed.any()
    located = manifold.locate(states)[placed]
    assert tokens["coordinate"].dropna().tolist() == pytest.approx(located, abs=1e-3)
    nearest = manifold.space.nearest(located[:, None])
    assert tokens["value"].dropna().tolist() == [manifold.values[index] for index in nearest]
    assert tokens[tokens["index"] == 0]["text"].tolist() == TEXTS


def test_a_text_goes_through_the_model_once(tiny, days):
    ms.read(tiny, days, "Today")  # the first call also checks that the model is the fitted one
    shapes = []
    block = tiny.model.transformer.h[0]
    with block.register_forward_pre_hook(lambda _, args: shapes.append(args[0].shape[:2])):
        tokens = ms.read(tiny, days, TEXTS[:3])
    assert sum(rows * length for rows, length in shapes) == len(tokens)


def test_a_manifold_of_two_tokens_is_read_at_the_later(tiny):
    both = ms.fit(tiny, ms.concepts.weekdays(), 1, rank=8, position=[-2, -1])
    last = ms.fit(tiny, ms.concepts.weekdays(), 1, rank=8, position=-1)
    expected = ms.read(tiny, last, TEXTS).to_frame()
    pd.testing.assert_frame_equal(ms.read(tiny, both, TEXTS).to_frame(), expected, atol=1e-4)


def test_reading_inside_steering_shows_the_write(tiny, days):
    with ms.steering(tiny, days, "Friday", write="full", positions=-1):
        last = ms.read(tiny, days, ["Today is", "Rain is expected on"]).groupby("text").last()
    assert last["value"].tolist() == ["Friday", "Friday"]
    assert last["distance"].max() < 1e-4


def test_the_middle_is_a_place_on_a_line_but_not_in_a_ring():
    model, concept = toy.world()
    ring = ms.fit(model, concept, 1)
    centre, point = ring.centroids.mean(dim=0), ring.point("v3")
    found = place(ring, torch.stack([point, centre, torch.lerp(centre, point, 0.3), 9 * point]))
    assert found.has_place.tolist() == [True, False, False, False]
    assert found.distances[1] < 1  # so its distance alone would not have told

    examples = [(torch.tensor([x, noise]), x) for x in range(5) for noise in (-0.1, 0.1)]
    identity = ms.wrap(torch.nn.Sequential(torch.nn.Identity(), torch.nn.Identity()))
    line = ms.fit(identity, ms.Concept(examples), 0)
    assert place(line, torch.tensor([[2, 0.1], [2, 9]])).has_place.tolist() == [True, False]


def test_gpt2_places_an_expected_month_and_not_bananas(gpt2, months):
    texts = ["I like bananas and the dog ran home.", "The shop shut in late August or early"]
    tokens = ms.read(gpt2, months, texts)
    assert tokens[tokens["text"] == texts[0]][["coordinate", "value"]].isna().all(axis=None)
    assert tokens["value"].iloc[-1] == "September"


def test_tokens_join_up_to_their_text(gpt2, months):
    text = "naïve 東京 🙂🙂, it 's\n\n  done"
    assert "".join(ms.read(gpt2, months, text)["token"]) == text


def test_what_cannot_be_read_is_refused(tiny, days):
    with pytest.raises(ValueError, match="is empty"):
        ms.read(tiny, days, ["Today", ""])
    model, concept = toy.world()
    with pytest.raises(ValueError, match="no tokens to read"):
        ms.read(model, ms.fit(model, concept, 1), [concept.examples[0][0]])


@pytest.mark.slow
def test_the_page_shows_markup_as_text_and_colours_only_places(gpt2, months, tmp_path):
    text = "<b>bold</b> costs $5 & $6. Sales rose in May and again in"
    tokens = ms.read(gpt2, months, text)
    with opened(tokens.save(tmp_path / "text.html")) as page:
        assert "".join(page.locator(".bartext").all_text_contents()) == text
        fills = page.locator(".bars .point path").evaluate_all("x => x.map(y => y.style.fill)")
    assert [fill != "rgb(255, 255, 255)" for fill in fills] == tokens["value"].notna().tolist()
