"""T5 and BART, with a site in each stack, against plain hooks on the user's own call."""

from contextlib import ExitStack
from dataclasses import dataclass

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
PROMPTS = ["Today is Monday.", "The talks began on Monday and continued on"]
START, GAP = 2, 5


def built(kind):
    model = of_text(kind, tf.AutoModelForSeq2SeqLM, tie_word_embeddings=kind == "t5")
    model.generation_config.forced_eos_token_id = model.generation_config.eos_token_id = None
    name = "block" if kind == "t5" else "layers"
    stacks = [getattr(stack, name) for stack in (model.get_encoder(), model.get_decoder())]
    return model, [*stacks[0], *stacks[1]]


def logits_after(model, text, reply=(START,)):
    batch = tokenizer()(text, return_tensors="pt")
    return model(**batch, decoder_input_ids=torch.tensor([reply])).logits[0, -1]


@dataclass(kw_only=True)
class StackSubject(Subject):
    def site(self, h):
        return h[0, -1]


class TestStacks(AnyModel):
    @pytest.fixture(
        scope="class",
        params=[
            ("t5", 0),
            ("t5", 2),
            pytest.param(("bart", 0), marks=pytest.mark.slow),
            pytest.param(("bart", 2), marks=pytest.mark.slow),
        ],
        ids=str,
    )
    @classmethod
    def subject(cls, request):
        kind, first_layer = request.param
        model, blocks = built(kind)
        return StackSubject(
            model=ms.wrap(model, tokenizer()),
            root=model,
            sites=dict(list(enumerate(blocks))[first_layer:]),
            concept=DAYS,
            inputs=PROMPTS,
            call=lambda text: shares(logits_after(model, text), DAYS.values),
            tolerance=1e-5,
        )


class Hooked:
    """A T5, and what it gives with a change at each of some (layer, token)."""

    def __init__(self):
        self.model, self.blocks = built("t5")
        self.wrapped = ms.wrap(self.model, tokenizer())

    @torch.no_grad()
    def logits(self, text, reply, changes):
        def hook(token, change):
            def rewrite(module, args, output):
                h = hidden(output).clone()
                h[0, token] = change(h[0, token])
                return with_hidden(output, h)

            return rewrite

        with ExitStack() as stack:
            for (layer, token), change in changes.items():
                stack.enter_context(self.blocks[layer].register_forward_hook(hook(token, change)))
            return logits_after(self.model, text, reply)


@pytest.fixture(scope="module")
def t5():
    return Hooked()


def test_a_marked_word_is_written_in_the_encoder_and_the_reply_in_the_decoder(t5):
    manifold = ms.fit(t5.wrapped, ms.concepts.weekdays(marked=True), layer=[0, 2], rank=6)
    changes = {
        (layer, token): lambda h, layer=layer: manifold.write(h, "Friday", layer=layer)
        for layer, token in ((0, 3), (2, 0))
    }
    expected = shares(t5.logits(PROMPTS[0], [START], changes), DAYS.values)
    run = ms.steer(t5.wrapped, manifold, "Today is [[Monday]].", "Monday", "Friday", waypoints=2)
    assert_close(run.probs[0, -1], expected)
    with ms.steering(t5.wrapped, manifold, to="Friday", positions="[[Monday]]"), torch.no_grad():
        assert_close(shares(logits_after(t5.model, PROMPTS[0]), DAYS.values), expected)


@pytest.mark.parametrize("layer", [0, 2, 3])
def test_values_of_several_tokens_are_scored_whole(t5, layer):
    values = [10, 21, 234]
    concept = ms.Concept([(f"{x} {n}", n) for x in PROMPTS for n in values], values)
    manifold = ms.fit(t5.wrapped, concept, layer, rank=2)
    changes = {(layer, 0 if layer > 1 else -1): written(manifold, 234)}
    run = ms.steer(t5.wrapped, manifold, PROMPTS, 10, 234, waypoints=2)
    assert run.engine == "replay"
    for column, value in enumerate(values):
        ids = tokenizer().encode(str(value), add_special_tokens=False)
        steps = [t5.logits(PROMPTS[1], [START, *ids[:n]], changes) for n in range(len(ids))]
        expected = sum(x.log_softmax(-1)[token] for x, token in zip(steps, ids, strict=True))
        assert_close(run.probs[1, -1, column].log(), expected, atol=1e-4, rtol=0)


def test_the_answer_follows_a_gap_or_the_start_of_a_reply(t5):
    manifold = ms.fit(t5.wrapped, DAYS, layer=2, rank=6)
    text, begun = "Today is <extra_id_0>.", [START, 30, 31]
    inputs = [text, {**tokenizer()(PROMPTS[0]), "decoder_input_ids": begun}]
    run = ms.steer(t5.wrapped, manifold, inputs, "Monday", "Friday", waypoints=2)
    changes = {(2, -1): written(manifold, "Friday")}
    assert_close(run.probs[0, -1], shares(t5.logits(text, [START, GAP], changes), DAYS.values))
    assert_close(run.probs[1, -1], shares(t5.logits(PROMPTS[0], begun, changes), DAYS.values))


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize(
    ("layer", "prompts", "token"),
    [(0, PROMPTS, -1), (2, PROMPTS, 0), (2, [f"{x} <extra_id_0>" for x in PROMPTS], 1)],
)
def test_generation_writes_once_at_each_prompts_own_token(t5, layer, prompts, token, cache):
    manifold, days = ms.fit(t5.wrapped, DAYS, layer, rank=6), ["Wednesday", "Sunday"]
    batch = tokenizer()(prompts, padding=True, return_tensors="pt")
    options = {"output_logits": True, "return_dict_in_generate": True, "use_cache": cache}
    with ms.steering(t5.wrapped, manifold, to=days):
        generated = t5.model.generate(**batch, max_new_tokens=3, **options)
        t5.model.generate(**batch, max_new_tokens=2, num_beams=3)
    for row, (prompt, day) in enumerate(zip(prompts, days, strict=True)):
        reply = generated.sequences[row, :-1].tolist()
        expected = t5.logits(prompt, reply, {(layer, token): written(manifold, day)})
        assert_close(generated.logits[-1][row], expected, atol=1e-4, rtol=1e-4)
        assert not torch.allclose(expected, t5.logits(prompt, reply, {}), atol=1e-3)


def test_the_encoder_has_no_generated_tokens(t5):
    with pytest.raises(ValueError, match="decoder has layers 2 to 3"):
        ms.fit(t5.wrapped, DAYS, layer=1, position="generated")


def test_a_folder_loads_with_its_decoder(t5, tmp_path):
    t5.model.save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    by_name, by_object = (ms.features(x, PROMPTS) for x in (tmp_path, t5.wrapped))
    assert list(by_name) == ["embed", 0, 1, 2, 3]
    assert_close(by_name, by_object)


def test_generate_points_to_the_models_own(t5):
    with pytest.raises(ValueError, match=r"inside ms\.steering"):
        ms.generate(t5.wrapped, ms.fit(t5.wrapped, DAYS, layer=2, rank=6), PROMPTS, "Friday")
