"""Masked language models and other encoders of text, against plain hooks on the user's own call."""

import pytest
import torch
import transformers as tf
from small_encoders import of_text, shares, tokenizer
from torch.testing import assert_close

import manifold_steer as ms
from manifold_steer_adapters.conformance import AnyModel, Subject
from manifold_steer_adapters.conformance.any_model import written
from manifold_steer_adapters.hooks import hidden, with_hidden

DAYS = ms.concepts.weekdays()
BLOCKS = {"bert": "bert.encoder.layer", "roberta": "roberta.encoder.layer"}
BLOCKS["modernbert"] = "model.layers"
MIXED = [
    "[MASK] is today.",
    "Today is [MASK].",
    "The talks began on Monday and continued on [MASK].",
]


class MaskedSubject(Subject):
    def site(self, h):
        return h[0, -3]  # Each of its inputs ends in the mask, a full stop and [SEP].


def at_masks(model, batch):
    logits = model(**batch).logits[batch["input_ids"] == tokenizer().mask_token_id]
    return torch.stack([shares(row, DAYS.values) for row in logits])


def encoded(texts, **options):
    return tokenizer()(texts, padding=True, return_tensors="pt", **options)


class TestMasked(AnyModel):
    @pytest.fixture(
        scope="class",
        params=["bert", *(pytest.param(x, marks=pytest.mark.slow) for x in list(BLOCKS)[1:])],
    )
    @classmethod
    def subject(cls, request):
        model = of_text(request.param)
        return MaskedSubject(
            model=ms.wrap(model, tokenizer()),
            root=model,
            sites=dict(enumerate(model.get_submodule(BLOCKS[request.param]))),
            concept=DAYS,
            inputs=["Today is", "Games will be played Friday and"],
            call=lambda text: at_masks(model, encoded(f"{text} [MASK]."))[0],
            tolerance=1e-5,
        )


@pytest.fixture(scope="module")
def bert():
    return ms.wrap(of_text("bert"), tokenizer())


@pytest.fixture(scope="module")
def days(bert):
    return ms.fit(bert, DAYS, layer=1, rank=6)


def hooked(bert, text, token, change):
    """The probabilities at the mask, with a plain hook on one token of layer 1."""
    batch = encoded(text)
    index = batch.input_ids[0].tolist().index(tokenizer().convert_tokens_to_ids(token))

    def hook(module, args, output):
        h = hidden(output).clone()
        h[0, index] = change(h[0, index])
        return with_hidden(output, h)

    with bert.model.bert.encoder.layer[1].register_forward_hook(hook), torch.no_grad():
        return at_masks(bert.model, batch)[0]


def test_each_prompt_is_written_and_read_at_its_own_mask(bert, days):
    expected = torch.stack([hooked(bert, x, "[MASK]", written(days, "Friday")) for x in MIXED])
    forms = [MIXED, encoded(MIXED), encoded(MIXED, padding_side="left"), tokenizer()(MIXED)]
    forms += [encoded(MIXED).input_ids, [tokenizer()(text) for text in MIXED]]
    for inputs in forms:
        run = ms.steer(bert, days, inputs, "Monday", "Friday", waypoints=2)
        assert_close(run.probs[:, -1], expected)
    with ms.steering(bert, days, to="Friday"), torch.no_grad():
        assert_close(at_masks(bert.model, encoded(MIXED)), expected)


def test_a_word_is_found_though_the_tokenizer_drops_its_capital(bert, days):
    text = "The talks began on Monday and continued on [MASK]."
    expected = hooked(bert, text, "monday", written(days, "Friday"))
    marked = "The talks began on [[Monday]] and continued on"
    for prompt, position in ((text, "[[Monday]]"), (marked, "marked"), (text, 5)):
        run = ms.steer(bert, days, prompt, "Monday", "Friday", waypoints=2, position=position)
        assert_close(run.probs[0, -1], expected)
    for position in ("[[Monday]]", -7):
        with ms.steering(bert, days, to="Friday", positions=position), torch.no_grad():
            padded = at_masks(bert.model, encoded([text, f"Today is Friday. {text}"]))
        assert_close(padded[0], expected)


def test_the_types_of_a_pairs_tokens_reach_the_model(bert, days):
    batch = encoded(
        ["Today is Monday."], text_pair=["Tomorrow is [MASK]."], return_token_type_ids=True
    )
    run = ms.steer(bert, days, batch, "Monday", "Friday", waypoints=2)
    with ms.steering(bert, days, to="Friday"), torch.no_grad():
        assert_close(run.probs[:, -1], at_masks(bert.model, batch))
    untyped = ms.steer(bert, days, batch.input_ids, "Monday", "Friday", waypoints=2)
    assert not torch.allclose(run.probs, untyped.probs, atol=1e-5)


def test_side_effects_are_the_divergence_over_the_other_words(bert, days):
    text, pair = MIXED[1], [("Monday", "Friday")]
    result = ms.compare(bert, days, [text], paths=["manifold"], pairs=pair, waypoints=2)

    def others():
        logits = bert.model(**encoded(text)).logits[0, -3].detach()
        logits[tokenizer().convert_tokens_to_ids([x.lower() for x in DAYS.values])] = -1e4
        return logits.log_softmax(-1)

    natural, divergences = others(), []
    for day in pair[0]:
        with ms.steering(bert, days, to=day):
            divergences.append(float((natural.exp() * (natural - others())).sum()))
    expected = pytest.approx(sum(divergences) / 2, rel=1e-3)
    assert result.table.loc["manifold", "side_effects"] == expected


def test_features_are_the_mean_of_a_text_as_it_stands(bert):
    states = bert.model(**encoded("Today is Monday"), output_hidden_states=True).hidden_states
    found = ms.features(bert, ["Today is Monday", "Today"], layers=1)[1]
    assert_close(found[0], states[2][0].mean(0))


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("[MASK] is [MASK].", "needs one .MASK., and prompt 0 has 2"),
        ("Today is <mask>.", r"mask token .* is \[MASK\]"),
        ("", "is empty"),
        ("Monday " * 70, "the model takes 64"),
        ({"attention_mask": [1, 1]}, "needs input_ids"),
    ],
)
def test_a_bad_prompt_is_refused(bert, days, prompt, message):
    with pytest.raises(ValueError, match=message):
        ms.steer(bert, days, [prompt], "Monday", "Friday")


@pytest.mark.parametrize("value", ["10", "zebra"])
def test_a_value_that_is_not_one_word_of_the_vocabulary_is_refused(bert, value):
    concept = ms.Concept([("Today is", "Monday"), ("It is", value)], ["Monday", value])
    with pytest.raises(ValueError, match=f"reads '{value}' as"):
        ms.fit(bert, concept, layer=1)


def test_a_classifiers_labels_are_answers_in_the_concepts_order():
    labels = dict(enumerate(reversed(DAYS.values)))
    model = of_text("bert", tf.AutoModelForSequenceClassification, id2label=labels)
    wrapped = ms.wrap(model, tokenizer())
    manifold = ms.fit(wrapped, DAYS, layer=1, rank=6)
    run = ms.steer(wrapped, manifold, MIXED, "Monday", "Friday", waypoints=2)
    with ms.steering(wrapped, manifold, to="Friday"), torch.no_grad():
        expected = model(**encoded(MIXED)).logits.softmax(-1).flip(-1)
    assert_close(run.probs[:, -1], expected)
    assert manifold.task.gives == "answers"
    assert manifold.position == 0


def test_an_embedder_is_read_as_the_mean_of_its_tokens():
    model = of_text("bert", tf.AutoModel)
    wrapped = ms.wrap(model, tokenizer())
    manifold = ms.fit(wrapped, DAYS, layer=1, rank=6)
    run = ms.steer(wrapped, manifold, MIXED, "Monday", "Friday", waypoints=2)
    with ms.steering(wrapped, manifold, to="Friday"), torch.no_grad():
        expected = model(**encoded(MIXED[0])).last_hidden_state[0].mean(0)
    assert_close(run.outputs[0, -1], expected, atol=1e-4, rtol=1e-4)


def test_a_folder_and_a_pipeline_are_the_same_model(bert, days, tmp_path):
    bert.model.save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    pipeline = tf.pipeline("fill-mask", bert.model, tokenizer=tokenizer())
    loaded = ms.load(days.save(tmp_path / "days.safetensors"))
    expected = ms.steer(bert, days, MIXED, "Monday", "Friday", waypoints=2).probs
    for model in (tmp_path, pipeline):
        assert_close(
            ms.steer(model, loaded, MIXED, "Monday", "Friday", waypoints=2).probs, expected
        )
    with ms.steering(pipeline, days, to="Friday"):
        (filled,) = pipeline(MIXED[1], targets=["friday"])
    assert filled["score"] == pytest.approx(float(expected[1, -1, 4]), rel=1e-4)


def test_a_lora_is_part_of_the_model():
    peft = pytest.importorskip("peft")
    settings = peft.LoraConfig(target_modules=["query"], init_lora_weights=False)
    model = peft.get_peft_model(of_text("bert"), settings).eval()
    wrapped = ms.wrap(model, tokenizer())
    manifold = ms.fit(wrapped, DAYS, layer=1, rank=6)
    run = ms.steer(wrapped, manifold, MIXED, "Monday", "Friday", waypoints=2)
    with ms.steering(wrapped, manifold, to="Friday"), torch.no_grad():
        assert_close(at_masks(model, encoded(MIXED)), run.probs[:, -1])


@pytest.mark.parametrize("position", [None, "all"])
@pytest.mark.parametrize(
    ("kind", "message"), [("albert", "one block as several"), ("longformer", "which is which")]
)
def test_a_model_whose_layers_or_tokens_cannot_be_told_apart_is_refused(kind, message, position):
    with pytest.raises(ValueError, match=message):
        ms.fit(ms.wrap(of_text(kind), tokenizer()), DAYS, layer=0, position=position)


def test_each_token_is_read(bert, days):
    tokens = ms.read(bert, days, MIXED[1])
    assert [x.strip() for x in tokens["token"]] == ["[CLS]", "today", "is", "[MASK]", ".", "[SEP]"]
    states = bert.model(**encoded(MIXED[1]), output_hidden_states=True).hidden_states
    assert_close(torch.tensor(tokens["distance"].to_numpy()), days.distance(states[2][0].detach()))
