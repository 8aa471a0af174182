"""`ms.steering` through the many ways in which a Hugging Face model can be called."""

import threading

import pytest
import small
import torch
import transformers as tf
from torch.testing import assert_close

import manifold_steer as ms

IDS = torch.arange(5, 13)[None]
LOGITS = {"output_logits": True, "return_dict_in_generate": True}


@pytest.fixture(scope="module")
def llama():
    model = ms.wrap(small.model("llama"), small.tokenizer())
    return model, ms.fit(model, ms.concepts.weekdays(), 1, rank=8)


def changed_tokens(model, call):
    """For each forward call that `call` makes, the tokens at which layer 1 was written."""
    block, found = model.model.model.layers[1], []

    def compare(module, args, kwargs, output):
        found.append((output != natural.pop()).any(-1)[0].nonzero()[:, 0].tolist())

    def forward(*args, **kwargs):
        natural.append(type(block).forward(block, *args, **kwargs))
        return natural[-1]

    natural = []
    block.forward = forward
    try:
        with block.register_forward_hook(compare, with_kwargs=True), torch.no_grad():
            call()
    finally:
        del block.forward
    return found


def test_a_second_turn_on_one_cache_is_steered_and_single_steps_are_not(llama):
    model, days = llama

    def two_turns():
        cache = tf.DynamicCache()
        for piece in IDS.split([3, 1, 3, 1], dim=1):
            model.model(piece, past_key_values=cache)

    with ms.steering(model, days, to=1):
        assert changed_tokens(model, two_turns) == [[2], [], [2], []]


@pytest.mark.parametrize("positions", [None, "generated"])
def test_the_negative_prompt_of_guidance_is_not_written(llama, positions):
    model, days = llama
    options = {"guidance_scale": 2, "negative_prompt_ids": IDS, "max_new_tokens": 2}
    with ms.steering(model, days, to=1, positions=positions):
        changed = changed_tokens(model, lambda: model.model.generate(IDS[:, :3], **options))
    assert changed == [[2], [], [0] if positions else [], []]


@pytest.mark.parametrize("how", ["by position", "in a config", "on the model"])
def test_settings_count_however_they_are_given(how):
    model = ms.wrap(small.model(), small.tokenizer())
    days, prompts = ms.fit(model, ms.concepts.weekdays(), 1), IDS.view(2, 4)
    settings = {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 3}
    with ms.steering(model, days, to=[0, 4]):
        expected = model.model.generate(prompts, **settings)
        if how == "by position":
            found = model.model.generate(prompts, tf.GenerationConfig(**settings))
        elif how == "in a config":
            found = model.model.generate(prompts, generation_config=tf.GenerationConfig(**settings))
        else:
            model.model.generation_config.update(**settings)
            found = model.model.generate(prompts)
    assert torch.equal(found, expected)


@pytest.mark.parametrize("positions", [None, "generated", 1])
@pytest.mark.parametrize("way", ["chunks", "lookup", "assistant", "embeddings"])
def test_other_ways_to_generate_give_the_same_tokens(llama, way, positions):
    model, days = llama
    ids = IDS[:, :4].repeat(1, 2)
    arguments = {
        "chunks": {"input_ids": ids, "prefill_chunk_size": 3},
        "lookup": {"input_ids": ids, "prompt_lookup_num_tokens": 2},
        "assistant": {"input_ids": ids, "assistant_model": small.model("llama", seed=1)},
        "embeddings": {"inputs_embeds": model.model.get_input_embeddings()(ids)},
    }[way]
    options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": 4, **LOGITS}
    with ms.steering(model, days, to=3, positions=positions):
        expected = model.model.generate(ids, **options).logits
        found = model.model.generate(**arguments, **options).logits
    assert_close(torch.cat(found[:4]), torch.cat(expected), atol=1e-3, rtol=0)


def test_a_compiled_decode_step_is_steered_at_every_token(llama):
    model, days = llama
    compiled = tf.CompileConfig(backend="eager", mode=None)
    compiled._compile_all_devices = True  # as on CUDA
    options = {"cache_implementation": "static", "max_new_tokens": 4, **LOGITS}
    model.model.generate(IDS, compile_config=compiled, **options)
    with ms.steering(model, days, to=3, positions="generated"):
        found = model.model.generate(IDS, compile_config=compiled, **options).logits
        expected = model.model.generate(IDS, disable_compile=True, **options).logits
    assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_streamer_is_steered(llama):
    model, days = llama
    with ms.steering(model, days, to=3, positions="all"):
        expected = model.model.generate(IDS, max_new_tokens=5)[0, 8:]
    assert not torch.equal(expected, model.model.generate(IDS, max_new_tokens=5)[0, 8:])
    streamer = tf.TextIteratorStreamer(small.tokenizer(), skip_prompt=True, timeout=60)
    start = threading.Thread.start
    with ms.steering(model, days, to=3, positions="all"):
        options = {"inputs": IDS, "max_new_tokens": 5, "streamer": streamer}
        threading.Thread(target=model.model.generate, kwargs=options).start()
        assert "".join(streamer) == small.tokenizer().decode(expected)
    assert threading.Thread.start is start


@pytest.mark.parametrize("reentrant", [True, False])
def test_gradient_checkpointing_is_refused(llama, reentrant):
    model = small.model("llama").train()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    with (
        pytest.raises(RuntimeError, match="gradient checkpointing"),
        ms.steering(ms.wrap(model, small.tokenizer()), llama[1], to=3),
    ):
        model(IDS, use_cache=False)


def test_gradients_taken_after_the_block_are_those_taken_inside(llama):
    model, days = llama
    weight = model.model.get_input_embeddings().weight
    with ms.steering(model, days, to=3):
        (inside,) = torch.autograd.grad(model.model(IDS).logits[0, -1, 7], weight)
        logit = model.model(IDS).logits[0, -1, 7]
    assert_close(torch.autograd.grad(logit, weight)[0], inside)


def test_generation_leaves_the_tokens_after_a_short_answer_alone(llama):
    model, _ = llama
    examples = [(f"{start} {n}", n) for start in ("It was", "Today is") for n in (1, 20, 3000)]
    numbers = ms.fit(model, ms.Concept(examples, [1, 20, 3000]), 1)
    for to, written in ((1, 2), (3000, 4)):
        with ms.steering(model, numbers, to=to):
            changed = changed_tokens(model, lambda: model.model.generate(IDS, max_new_tokens=7))
        assert changed == [[7], *[[0]] * written, *[[]] * (6 - written)]


def test_a_tokenizer_that_pads_with_its_end_token(gpt2, months):
    tokenizer = tf.AutoTokenizer.from_pretrained("gpt2", pad_token="<|endoftext|>")
    prompts = ["Due in", "Sales rose in May and again in"]
    ids = tokenizer(prompts, padding="max_length", max_length=12).input_ids
    assert ms.wrap(gpt2).tokens(ids) == tokenizer(prompts).input_ids
    with_start = [[tokenizer.bos_token_id, *tokenizer.encode("Due in")]]
    assert ms.wrap(gpt2).tokens(with_start) == with_start
