import copy

import pytest
import small
import torch
import transformers

import manifold_steer as ms

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant:{% endif %}"
)
QUESTION = [{"role": "user", "content": "Today is Monday. And then?"}]


@pytest.fixture(scope="module")
def chatty(tiny):
    tokenizer = copy.deepcopy(small.tokenizer())
    tokenizer.chat_template = TEMPLATE
    return ms.wrap(tiny.model, tokenizer)


def test_a_chat_has_the_tokens_of_its_template(chatty):
    expected = chatty.tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_dict=True
    )["input_ids"]
    assert chatty.tokens([QUESTION, "Today is"]) == [expected, chatty.tokenizer.encode("Today is")]


def test_a_reply_that_has_begun_is_continued(chatty):
    (ids,) = chatty.tokens([[*QUESTION, {"role": "assistant", "content": "Tomorrow is"}]])
    assert chatty.tokenizer.decode(ids).endswith("assistant: Tomorrow is")


def test_a_word_is_marked_in_a_chat(chatty, days):
    marked = [{"role": "user", "content": "Today is [[Monday]]. And then?"}]
    by_mark = ms.steer(chatty, days, [marked], 0, 2, waypoints=2, position="marked")
    by_word = ms.steer(chatty, days, [QUESTION], 0, 2, waypoints=2, position="[[Monday]]")
    assert torch.equal(by_mark.probs, by_word.probs)


def test_a_chat_needs_a_template(tiny, days):
    with pytest.raises(ValueError, match="no chat template"):
        ms.steer(tiny, days, [QUESTION], 0, 2)


def test_one_chat_is_one_prompt(chatty):
    assert chatty.tokens(QUESTION * 2) == chatty.tokens([QUESTION * 2])


def test_a_pipeline_is_steered_in_its_own_chat(chatty, days):
    pipeline = transformers.pipeline("text-generation", chatty.model, tokenizer=chatty.tokenizer)
    run, logits = ms.steer(pipeline, days, QUESTION, "Monday", "Friday", waypoints=2), []
    with (
        ms.steering(pipeline, days, to="Friday"),
        chatty.model.register_forward_hook(lambda _, __, output: logits.append(output.logits)),
    ):
        pipeline(QUESTION, max_new_tokens=1)
    (friday,) = chatty.tokenizer.encode(" Friday")
    torch.testing.assert_close(logits[0][0, -1].softmax(-1)[friday], run.probs[0, -1, 4])
