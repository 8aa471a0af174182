"""Concepts of texts: the fit, the write, `generate` and `tune`, against plain hooks."""

import math

import dials
import pytest
import small
import torch
from dials import GREEDY, adding, greedy
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import manifold_steer as ms
from manifold_steer.manifolds.dials.reader import Reader
from manifold_steer.manifolds.dials.sizing import Sizing
from manifold_steer_adapters.language.nucleus import Nucleus

PROMPTS = ["Today is", "The fire started on Monday night and"]


@pytest.fixture(scope="module")
def levels(tiny):
    return ms.fit(tiny, dials.levels(), layer=[0, 1], fluency=3)


@pytest.fixture(scope="module")
def ring(tiny):
    return ms.fit(tiny, dials.ring(), layer=1, fluency=3)


def hooked(tiny, offsets, prompt):
    with adding(tiny.model.transformer.h, offsets):
        return greedy(tiny.model, tiny.tokenizer, prompt)


@torch.no_grad()
def mean_activation(model, ids, layer, start):
    states = model(torch.tensor([ids]), output_hidden_states=True).hidden_states
    return states[layer + 1][0, start:].mean(dim=0)


def test_an_ends_offset_points_along_its_centred_centroid(tiny, levels):
    examples = dials.levels().examples
    for layer in (0, 1):
        centroids = []
        for value in (1, 2, 3):
            ids = [tiny.tokenizer.encode(text) for text, label in examples if label == value]
            centroids.append(sum(mean_activation(tiny.model, x, layer, 1) for x in ids) / len(ids))
        centred = torch.stack(centroids) - torch.stack(centroids).mean(dim=0)
        cosines = torch.cosine_similarity(levels.offsets([1, 3])[layer], centred[[0, 2]])
        assert cosines.min() > 0.9999


def test_a_chat_is_read_over_its_reply_and_prompted_with_its_template(tiny):
    model = ms.wrap(tiny.model, dials.chat_tokenizer())
    replies = {1: ["Monday night", "Monday early"], 2: ["Friday court", "Friday closed"]}
    chats = [
        [{"role": "user", "content": "When?"}, {"role": "assistant", "content": reply}]
        for texts in replies.values()
        for reply in texts
    ]
    dial = ms.fit(model, ms.Concept.from_texts(chats, [1, 1, 2, 2], held_out=0), layer=1)

    before = model.tokenizer.encode("<s>user: When?\n<s>assistant: ")
    ids = [before + model.tokenizer.encode(reply) for reply in replies[1]]
    expected = sum(mean_activation(tiny.model, x, 1, len(before)) for x in ids) / 2
    assert torch.allclose(dial.centroids[0], expected, atol=1e-4)

    (text,) = ms.generate(model, dial, "When?", to=2, **GREEDY).text
    assert text == hooked(tiny, dial.offsets(2), "<s>user: When?\n<s>assistant: ")
    (text,) = ms.generate(model, dial, "When?", to=2, chat=False, **GREEDY).text
    assert text == hooked(tiny, dial.offsets(2), "When?")


def costs(tiny, sizing, offset):
    """The divergence and the surprise of one offset, under a plain hook."""
    divergences, surprises = [], []
    for item in sizing._contexts:
        ids, scored = torch.tensor([item.data]), slice(item.start - 1, -1)
        with torch.no_grad():
            plain = tiny.model(ids).logits[0, scored].log_softmax(-1)
            with adding(tiny.model.transformer.h, dict(enumerate(offset.float().chunk(2)))):
                steered = tiny.model(ids).logits[0, scored].log_softmax(-1)
        divergences.append((steered.exp() * (steered - plain)).sum(-1))
        surprises.append(((plain.exp() - steered.exp()) * plain).sum(-1))
    return float(torch.cat(divergences).mean()), float(torch.cat(surprises).mean())


def test_the_budget_is_what_a_plain_hook_spends(tiny, levels):
    sizing = Sizing(tiny, levels.parts(), chat=False)
    (offset,) = sizing.within_budget(levels.dial.offsets[:1], fluency=1.2)
    divergence, surprise = costs(tiny, sizing, offset)
    assert max(surprise, divergence / 1.3) == pytest.approx(math.log(1.2), rel=0.05)


def test_sharpening_spends_the_budget_on_divergence_and_not_on_entropy(tiny, levels):
    sizing = Sizing(tiny, levels.parts(), chat=False)
    both_ways = torch.cat([levels.dial.offsets, -levels.dial.offsets])

    def most_entropy(offsets):
        return max(surprise - kl for kl, surprise in (costs(tiny, sizing, x) for x in offsets))

    before = most_entropy(sizing.within_budget(both_ways, 1.2))
    assert before > 0  # so there is something to undo
    assert most_entropy(sizing.sharpened(both_ways, torch.ones(64), 1.2)) < before / 4


def test_every_value_of_a_circle_gets_the_whole_budget(tiny):
    """None is weakened because the unsteered model happens to read as that value."""
    ring = ms.fit(tiny, dials.ring(), layer=[0, 1], fluency=1.2)
    sizing = Sizing(tiny, ring.parts(), chat=False)
    for offset in ring.dial.offsets:
        divergence, surprise = costs(tiny, sizing, offset)
        assert max(surprise, divergence / 1.3) == pytest.approx(math.log(1.2), rel=0.1)


def test_only_a_topical_dial_is_tuned_towards_its_shared_subject(tiny, tmp_path):
    def loss_of_other_values_texts(topical):
        concept = dials.ring(topical=topical)
        fitted = ms.fit(tiny, concept, layer=[0, 1])
        tuned = ms.tune(tiny, ms.load(fitted.save(tmp_path / "ring.safetensors")))
        losses = []
        for to in concept.values:
            for text, value in concept.held_out:
                ids = torch.tensor([tiny.tokenizer.encode(text)])
                if value != to:
                    with adding(tiny.model.transformer.h, tuned.offsets(to)), torch.no_grad():
                        losses.append(tiny.model(ids, labels=ids).loss)
        return torch.stack(losses).mean()

    assert loss_of_other_values_texts(True) < loss_of_other_values_texts(False) - 0.01


def test_calibration_brings_each_value_to_the_reading_of_its_real_texts(tiny, levels, monkeypatch):
    """Here a text reads as exactly its offset's first component, less a lean of 0.1."""
    offsets = torch.zeros(3, 64, dtype=torch.float64)
    offsets[:, :2] = torch.tensor([[-1.0, 0.0], [0.0, 1.0], [1.0, 0.0]])
    places = torch.tensor([[1.0], [2.0], [3.0]], dtype=torch.float64)
    real = torch.tensor([[-0.5], [0.0], [2.0]], dtype=torch.float64)
    sizing = Sizing(tiny, levels.parts(), chat=False)
    monkeypatch.setattr(sizing, "within_budget", lambda x, *_, **__: x / x.norm(dim=1)[:, None])
    monkeypatch.setattr(sizing, "_readings", lambda rows, reader: rows[:, :1] - 0.1)
    reader = Reader(torch.zeros(1), torch.zeros(1), real)
    sized = sizing.calibrated(offsets, places, reader, fluency=2, samples=2)
    # The lowest is weakened, the middle offsets the lean, and the highest is held to the budget.
    assert (sized[:, 0] - 0.1).tolist() == pytest.approx([1.5 * -0.5, 0.0, 1 - 0.1])


def test_the_readers_level_of_real_texts_is_left_out_regression():
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import LeaveOneOut, cross_val_predict

    knots = torch.arange(12) % 3
    places = torch.tensor([[1.0], [2.0], [4.0]], dtype=torch.float64)
    points = torch.randn(12, 5, generator=torch.Generator().manual_seed(0)) + places[knots].float()
    features = ((points - points.mean(0)) / points.std(0)).numpy()
    targets = (places[knots] - places.mean()).numpy()
    ridge = Ridge(alpha=10, fit_intercept=False)
    expected = cross_val_predict(ridge, features, targets, cv=LeaveOneOut()).reshape(4, 3).mean(0)
    assert Reader.fit(points, knots, places).real[:, 0].numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "bloom"])
def test_a_batch_equals_each_prompt_alone_under_a_plain_hook(architecture):
    model, tokenizer = small.model(architecture), small.tokenizer()
    wrapped = ms.wrap(model, tokenizer)
    dial = ms.fit(wrapped, dials.levels(), fluency=3)
    blocks = model.get_submodule(small.ARCHITECTURES[architecture][2])
    texts = ms.generate(wrapped, dial, PROMPTS, to=[1, 2.5, 3], samples=2, strength=2, **GREEDY)
    assert list(texts.columns) == ["prompt", "to", "text", "judged", "perplexity"]
    assert texts.to.tolist() == [1, 1, 2.5, 2.5, 3, 3] * 2
    for row in texts.itertuples():
        with adding(blocks, {x: 2 * offset for x, offset in dial.offsets(row.to).items()}):
            assert row.text == greedy(model, tokenizer, row.prompt)
    assert texts.text.nunique() > len(PROMPTS)


def test_perplexity_is_the_unsteered_models(tiny, levels):
    (perplexity,) = ms.generate(tiny, levels, "Today is", to=3, **GREEDY).perplexity
    prompt = torch.tensor([tiny.tokenizer.encode("Today is")])
    with adding(tiny.model.transformer.h, levels.offsets(3)):
        ids = tiny.model.generate(prompt, attention_mask=torch.ones_like(prompt), **GREEDY)
    labels = torch.where(torch.arange(ids.shape[1]) < prompt.shape[1], -100, ids)
    assert perplexity == pytest.approx(tiny.model(ids, labels=labels).loss.exp().item(), rel=1e-4)


def test_steering_and_write_add_the_offsets_to_every_token(tiny, levels):
    ids = torch.tensor([tiny.tokenizer.encode(PROMPTS[1])])
    with ms.steering(tiny, levels, to=3, strength=0.5):
        steered = tiny.model(ids).logits
    halves = {layer: offset / 2 for layer, offset in levels.offsets(3).items()}
    with adding(tiny.model.transformer.h, halves):
        assert torch.allclose(steered, tiny.model(ids).logits, atol=1e-5)
    assert not torch.allclose(steered, tiny.model(ids).logits, atol=1e-2)

    written = levels.write(torch.zeros(2, 4, 32), to=[1, 3], layer=1)
    assert torch.equal(written[:, 2], levels.offsets([1, 3])[1])


def test_two_dials_add_up(tiny, levels, ring):
    texts = ms.generate(tiny, [levels, ring], "Today is", [(1, "night"), (3, "court")], **GREEDY)
    for (level, word), text in zip(texts.to, texts.text, strict=True):
        offsets = levels.offsets(level)
        offsets[1] = offsets[1] + ring.offsets(word)[1]
        assert text == hooked(tiny, offsets, "Today is")


@pytest.mark.parametrize("path", ["manifold", "linear"])
def test_a_text_moves_by_one_step_at_each_token(tiny, ring, path):
    ends = ring.offsets([0.0, 2.0])[1]
    along = {
        "manifold": ring.offsets([0.0, 0.5, 1.0, 1.5, 2.0])[1],
        "linear": torch.lerp(*ends, torch.linspace(0, 1, 5)[:, None]),
    }
    texts = ms.generate(tiny, ring, PROMPTS, "closed", path=path, start="night", **GREEDY)
    for prompt, text in zip(PROMPTS, texts.text, strict=True):
        assert text == hooked(tiny, {1: iter(along[path]).__next__}, prompt)
    assert list(texts.text) != list(ms.generate(tiny, ring, PROMPTS, "night", **GREEDY).text)


def test_the_linear_path_is_the_chord(tiny, levels, ring):
    for dial, to, ends in [(levels, 2, [1, 3]), (ring, "early", ["night", "closed"])]:
        midpoint = {layer: offsets.mean(dim=0) for layer, offsets in dial.offsets(ends).items()}
        (text,) = ms.generate(tiny, dial, "Today is", to, path="linear", **GREEDY).text
        assert text == hooked(tiny, midpoint, "Today is")


def test_generate_serves_a_manifold_of_next_tokens(tiny, days):
    texts = ms.generate(tiny, days, PROMPTS, to=["Monday", "Friday"], **GREEDY)
    for row in texts.itertuples():
        with ms.steering(tiny, days, to=row.to):
            assert row.text == greedy(tiny.model, tiny.tokenizer, row.prompt)
    unsteered = ms.generate(tiny, days, PROMPTS[0], to="Monday", strength=0, **GREEDY)
    assert unsteered.text[0] == greedy(tiny.model, tiny.tokenizer, PROMPTS[0])


def test_a_seed_repeats_its_samples_and_leaves_the_global_state(tiny, levels):
    def sample(seed):
        return list(ms.generate(tiny, levels, PROMPTS, 1, 2, seed=seed, max_new_tokens=4).text)

    state = torch.get_rng_state()
    assert sample(0) == sample(0) != sample(1)
    assert torch.equal(state, torch.get_rng_state())


def test_a_text_stops_at_an_end_token(tiny, levels):
    ids = torch.tensor([tiny.tokenizer.encode("Today is")])
    first = int(tiny.model(ids).logits[0, -1].argmax())
    texts = ms.generate(tiny, levels, PROMPTS, 1, strength=0, eos_token_id=first, **GREEDY)
    assert texts.text[0] == "" and math.isnan(texts.perplexity[0])
    assert texts.text[1] and texts.perplexity[1] > 1


def test_quick_nucleus_draws_from_transformers_distribution():
    torch.manual_seed(0)
    logits, draws = 2 * torch.randn(4, 200), 10_000
    expected = logits
    for warper in (TemperatureLogitsWarper(0.7), TopKLogitsWarper(50), TopPLogitsWarper(0.9)):
        expected = warper(None, expected)
    drawn = Nucleus(50, 0.9, 0.7)(None, logits.repeat(draws, 1)).argmax(dim=1)
    shares = torch.nn.functional.one_hot(drawn.view(draws, 4), 200).float().mean(dim=0)
    assert torch.equal(shares > 0, expected.isfinite())
    torch.testing.assert_close(shares, expected.softmax(dim=1), atol=0.015, rtol=0)


def test_generate_samples_as_the_models_own_generate_does(tiny, levels):
    """The first token of many samples, with the quick sampler and with an option that avoids it."""

    def shares(**options):
        options |= {"strength": 0, "max_new_tokens": 1, "top_k": 5, "temperature": 0.3}
        return ms.generate(tiny, levels, "Today is", 1, 2000, **options).text.value_counts() / 2000

    quick, plain = shares(), shares(typical_p=1.0)
    assert len(plain) > 1 and set(quick.index) == set(plain.index)
    assert (quick - plain).abs().max() < 0.05


def test_the_models_own_sampling_settings_hold(tiny, levels, monkeypatch):
    with pytest.raises(ValueError, match="temperature"):
        ms.generate(tiny, levels, "Today is", 1, temperature=-1.0)
    monkeypatch.setattr(tiny.model.generation_config, "min_p", 0.9999)
    assert ms.generate(tiny, levels, "Today is", 1, 32, max_new_tokens=1).text.nunique() == 1


@pytest.mark.parametrize(
    ("concept", "to"),
    [
        (dials.repeating(["night", "early", "court"], domain="categories"), "court"),
        (dials.repeating(["night", "early", "court"], [(0, 0), (0, 1), (1, 0)]), (0.5, 0.5)),
        (ms.Concept.from_pairs([(f"{x} Monday", f"{x} night") for x in dials.OPENINGS]), 0.5),
        (ms.Concept.from_texts([f"Today is {n}" for n in range(30)], range(30), bins=3), 29),
    ],
    ids=["categories", "plane", "pairs", "the highest rating"],
)
def test_every_shape_of_concept_is_written(tiny, concept, to):
    dial = ms.fit(tiny, concept, fluency=3)
    (text,) = ms.generate(tiny, dial, "Today is", to, **GREEDY).text
    assert text == hooked(tiny, dial.offsets(to), "Today is")
    assert all(offset.norm() > 0 for offset in dial.offsets(to).values())


def test_a_saved_dial_writes_the_same_and_can_be_tuned(tiny, levels, tmp_path):
    loaded = ms.load(levels.save(tmp_path / "levels.safetensors"))
    assert torch.equal(loaded.offsets(2.5)[1], levels.offsets(2.5)[1])
    assert loaded.dial.examples == levels.dial.examples

    weights = [weight.clone() for weight in tiny.model.parameters()]
    tuned = ms.tune(tiny, loaded)
    assert tuned.tuning["error_after"] < tuned.tuning["error_before"]
    assert torch.cosine_similarity(tuned.dial.offsets, levels.dial.offsets).max() < 0.999
    for before, after in zip(weights, tiny.model.parameters(), strict=True):
        assert torch.equal(before, after) and after.grad is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": 9}, "outside the fitted range"),
        ({"to": "high"}, "Unknown value"),
        ({"to": []}, "is empty"),
        ({"prompts": [""]}, "empty"),
        ({"samples": 0}, "samples"),
        ({"strength": math.nan}, "finite"),
        ({"max_new_tokens": 999}, "do not fit"),
        ({"num_return_sequences": 2}, "samples="),
        ({"chat": True}, "no chat template"),
        ({"path": "pullback", "start": 1}, "next answer"),
        ({"start": 1, "use_cache": False}, "needs the cache"),
        ({"judge": "gpt2"}, "A judge is"),
        ({"judge": len}, "one answer for each"),
    ],
)
def test_generate_names_what_is_wrong(tiny, levels, options, message):
    with pytest.raises(ValueError, match=message):
        ms.generate(tiny, levels, **({"prompts": "Today is", "to": 2} | options))


def test_calls_that_do_not_suit_texts_say_so(tiny, levels):
    with pytest.raises(ValueError, match=r"ms\.generate"):
        ms.steer(tiny, levels, "Today is", start=1, end=3)
    with pytest.raises(ValueError, match="concept of texts"):
        ms.scan(tiny, dials.levels())
    with pytest.raises(ValueError, match="above 1"):
        ms.fit(tiny, dials.levels(), fluency=1)
    with pytest.raises(ValueError, match="concept of texts"):
        ms.fit(tiny, ms.concepts.weekdays(), layer=1, fluency=1.2)
    with pytest.raises(ValueError, match="another model"):
        ms.generate(ms.wrap(small.model(seed=1), small.tokenizer()), levels, "Today is", 1)


@pytest.mark.parametrize("name", ["sentiment", "emotions", "seasons"])
def test_a_built_in_has_as_many_different_texts_at_each_value(name):
    concept = getattr(ms.concepts, name)()
    texts, labels = zip(*concept.examples, *concept.held_out, strict=True)
    assert len(set(texts)) == len(texts)
    assert len({labels.count(value) for value in concept.values}) == 1
    assert {label for _, label in concept.held_out} == set(concept.values)


def test_categories_are_not_described_as_a_plane(tiny):
    concept = dials.repeating(["night", "early", "court"], domain="categories")
    assert "3 categories" in repr(ms.fit(tiny, concept, layer=1))
