"""A shortcut is believed only when it is right, and finding that out costs little."""

import pytest
import small
import torch
import zoo
import zoo_trial
from torch import nn
from transformers.integrations import flash_attention

import manifold_steer as ms
from manifold_steer.manifolds.binding import bind
from manifold_steer.running import widening
from manifold_steer.running.capturing import capture
from manifold_steer.running.edits import Add
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import NextAnswer
from manifold_steer.running.runner import Runner
from manifold_steer.running.site import Site
from manifold_steer_adapters.language import architecture

JOB, LONG_ANSWERS = zoo_trial.JOBS.values()


def ready(hf, job=JOB):
    model = ms.wrap(hf, small.tokenizer())
    return model, zoo_trial.fitted(model, job)


def steered(model, manifold, lengths=(12, 7), waypoints=20):
    prompts = zoo_trial.random_prompts(lengths)
    return ms.steer(model, manifold, prompts, *manifold.values[:2], waypoints=waypoints)


def assert_is_the_hooks(run, hf, block, job=JOB):
    expected = zoo_trial.hooked(hf, block, run.manifold, run.inputs, job)[:, :2]
    torch.testing.assert_close(run.probs[:, [0, -1], :-1].double(), expected, rtol=1e-3, atol=0)


def confident(name, **settings):
    """In bfloat16, with logits near 20 as a trained model has, so that they round coarsely."""
    hf = zoo.model(name, torch.bfloat16, **settings)
    hf.lm_head.weight = nn.Parameter(5 * hf.lm_head.weight.detach())
    return hf


def quantised(hf):
    """A packed weight, for which the check cannot run in float32."""
    hf.register_parameter("packed", nn.Parameter(torch.zeros(4, dtype=torch.uint8), False))
    return hf


@pytest.mark.parametrize("kind", [lambda hf: hf, quantised], ids=["plain", "quantised"])
@pytest.mark.parametrize("name", ["mpt", "gpt_neo"])
def test_half_precision_does_not_hide_a_model_that_counts_slots(name, kind, monkeypatch):
    monkeypatch.setattr(architecture, "takes_any_mask", lambda model, config: True)
    assert steered(*ready(kind(confident(name)))).way == "cached"
    assert steered(*ready(kind(confident("llama")))).way == "masked"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_a_fault_far_below_half_precisions_rounding_is_caught_in_every_dtype(dtype):
    model, manifold = ready(zoo.model("llama", dtype))

    def depends_on_the_shape(module, args, output):
        return output * 1.003 if output.shape[1] == 4 else output

    assert steered(model, manifold, waypoints=4).way == "masked"
    with model.model.model.layers[3].mlp.register_forward_hook(depends_on_the_shape):
        assert steered(model, manifold, waypoints=4).way == "cached"


@pytest.mark.parametrize("name", ["llama", "mamba", "mixtral"])
def test_widening_gives_the_float32_models_logits_and_leaves_the_model_alone(name):
    hf, ids = zoo.model(name, torch.bfloat16), torch.arange(3, 23).view(2, 10)
    before = hf(ids).logits
    with widening.in_float32():
        widened = hf(ids).logits
    assert torch.equal(hf(ids).logits, before)
    torch.testing.assert_close(widened, hf.float()(ids).logits, atol=1e-4, rtol=0)


def test_activations_come_from_a_plain_pass_when_a_masked_one_is_wrong():
    """Llama 4 attends within chunks, which our mask knows nothing of."""
    model = ms.wrap(zoo.model("llama4_text"), small.tokenizer())
    items, sites = model.encode(zoo_trial.random_prompts([19, 12]), ()), [Site(2)]
    with_tree, _ = capture(model, items, sites, NextAnswer(LONG_ANSWERS.values))
    torch.testing.assert_close(with_tree, capture(model, items, sites)[0])


@pytest.fixture
def with_flash(monkeypatch):
    """Turns flash attention on. The kernel needs a GPU, so this one follows its rules."""
    masks = []

    def kernel(query, key, value, mask, *, sliding_window=None, target_dtype=None, **settings):
        masks.append(mask)
        if query.to(target_dtype or query.dtype).dtype == torch.float32:
            raise RuntimeError("FlashAttention only supports fp16 and bf16")
        output = torch.zeros_like(query)
        for row in range(len(query)):
            real = slice(None) if mask is None else mask[row, -key.shape[1] :].bool()
            keys, values = (x[row, real].transpose(0, 1) for x in (key, value))
            count = min(query.shape[1], keys.shape[1])
            sees = torch.ones(keys.shape[1], keys.shape[1], dtype=torch.bool).tril()
            sees = sees.triu(1 - sliding_window) if sliding_window else sees
            if count:
                queries = query[row, -count:].transpose(0, 1)
                output[row, -count:] = nn.functional.scaled_dot_product_attention(
                    queries, keys, values, sees[-count:], enable_gqa=True
                ).transpose(0, 1)
        return output

    def switch_on(hf):
        hf.config._attn_implementation_internal = "flash_attention_2"
        return hf

    monkeypatch.setattr(flash_attention, "_flash_attention_forward", kernel)
    yield switch_on
    assert {mask.ndim for mask in masks if mask is not None} == {2}


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_flash_attention_is_replayed_and_never_gets_our_mask(name, with_flash):
    model, manifold = ready(with_flash(zoo.model(name, torch.bfloat16)), LONG_ANSWERS)
    run = steered(model, manifold)
    assert run.way == "cached"
    plain = steered(ms.wrap(zoo.model(name, torch.bfloat16), small.tokenizer()), manifold)
    assert (run.probs / plain.probs).log().abs().max() < 0.1


def test_the_check_is_as_sharp_under_flash_attention(with_flash):
    model, manifold = ready(with_flash(zoo.model("llama", torch.bfloat16)))

    def depends_on_the_shape(module, args, output):
        return output * 1.003 if output.shape[1] == 1 else output

    assert steered(model, manifold).way == "cached"
    with model.model.model.layers[3].mlp.register_forward_hook(depends_on_the_shape):
        assert steered(model, manifold).way == "skipping"


@pytest.mark.parametrize("name", ["llama", "bloom"])
def test_our_own_arithmetic_ignores_autocast(name):
    """A bfloat16 model computes the same under autocast, so any difference would be ours."""
    model, manifold = ready(zoo.model(name, torch.bfloat16))
    runner = bind(model, manifold).runner(zoo_trial.random_prompts([9]), costly_measures=True)
    still = Intervention([(runner.sites[0], Add(torch.zeros(1, 1, zoo.WIDTH)))])
    with torch.autocast("cpu", torch.bfloat16):
        (outputs,) = runner.run([still])
    assert float(outputs["side_effects"].max()) < 1e-3


@pytest.mark.parametrize("attention", ["masked", "cached"])
def test_long_rope_gives_a_short_prompt_what_it_gives_it_alone(attention, monkeypatch):
    monkeypatch.setattr(architecture, "takes_any_mask", lambda *_: attention == "masked")
    rope = {"type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    hf = zoo.model("phi3", original_max_position_embeddings=16, rope_scaling=rope)
    model, manifold = ready(hf)
    # The last of these is the one length whose prefix is short, while the whole is long.
    for lengths in [(30, 8), (30, 20, 8), (17,)]:
        run = steered(model, manifold, lengths)
        assert run.engine == "replay"
        assert_is_the_hooks(run, hf, "model.layers.1")
    prompts = zoo_trial.random_prompts([30, 8])
    prompts.append(prompts[0][:8])
    alone = torch.cat([ms.features(model, [prompt], 1)[1] for prompt in prompts])
    torch.testing.assert_close(ms.features(model, prompts, 1)[1], alone, atol=1e-4, rtol=0)


@pytest.mark.skipif(not zoo.IS_VERSION_5, reason="DeepSeek V4 is newer")
def test_a_pass_at_one_padding_does_not_stand_for_another():
    """DeepSeek V4 pools its keys in fours from the first slot, padding or not."""
    hf = zoo.model("deepseek_v4")
    model, manifold = ready(hf)
    for lengths in [(20, 12), (20, 17, 12)]:
        assert_is_the_hooks(steered(model, manifold, lengths), hf, "model.layers.1")


def gradient(model, sites, use_hook=False):
    items = model.encode(zoo_trial.random_prompts([12, 7]), ())
    readout = NextAnswer(LONG_ANSWERS.values)
    points = torch.linspace(-1, 1, 3 * zoo.WIDTH).view(1, 3, -1).requires_grad_()
    intervention = Intervention([(site, Add(points)) for site in sites])
    runner = Runner(model, items, sites, readout)
    if use_hook:
        loss = model.run(items, intervention, readout)["behavior"][..., 0].log().sum()
    else:
        loss = runner.total_loss(intervention, lambda x: x.outputs["behavior"][..., 0].log().sum())
    return torch.autograd.grad(loss, points)[0], runner


@pytest.mark.parametrize("name", ["bloom", "mamba", "qwen3_next"])
def test_gradients_flow_through_a_cache_to_several_layers_and_tokens(name):
    model = ms.wrap(zoo.model(name), small.tokenizer())
    sites = [Site(1, (-2,)), Site(1, ("+1",)), Site(2, (-1,))]
    ours, runner = gradient(model, sites)
    assert runner.way.startswith("cached")
    torch.testing.assert_close(ours, gradient(model, sites, use_hook=True)[0], atol=1e-3, rtol=1e-3)


def test_a_kernel_that_drops_its_gradient_when_it_decodes_is_not_believed():
    model, sites = ms.wrap(zoo.model("bloom"), small.tokenizer()), [Site(1)]

    def decoding_kernel(module, args, output):
        return output.detach() if output.shape[1] < 5 else output

    with model.model.transformer.h[2].self_attention.dense.register_forward_hook(decoding_kernel):
        ours, runner = gradient(model, sites)
        expected, _ = gradient(model, sites, use_hook=True)
    assert runner.way == "skipping"
    torch.testing.assert_close(ours, expected, atol=1e-3, rtol=1e-3)


def test_the_result_says_why_the_hook_ran():
    model, manifold = ready(zoo.model("llama"))
    lower = {}

    def remember(module, args, output):
        lower["output"] = output

    def add_what_was_remembered(module, args, output):
        return output + lower["output"].mean(dim=1, keepdim=True) / output.shape[1]

    blocks = model.model.model.layers
    blocks[0].mlp.register_forward_hook(remember)
    blocks[2].mlp.register_forward_hook(add_what_was_remembered)
    run = steered(model, manifold)
    assert (run.engine, run.way) == ("hook", "")
    assert "masked replay failed (it differs from the plain hook by" in run.hook_reason
    assert run.hook_reason in repr(run)


@pytest.mark.parametrize("name", ["llama", "bloom"])
def test_prompts_of_ever_new_lengths_are_seldom_checked(name, monkeypatch):
    model, manifold = ready(zoo.model(name))
    checks, run = [], type(model).run
    monkeypatch.setattr(type(model), "run", lambda *args: checks.append(1) or run(*args))
    for length in range(10, 60):
        steered(model, manifold, [length], waypoints=10)
    assert len(checks) == 4  # at 10 tokens, and then at 22, 46 and 94


def test_a_pass_does_not_stand_for_a_longer_prompt():
    hf = zoo.model("gpt_neo", window_size=32)
    model, manifold = ready(hf)
    runs = [steered(model, manifold, [length], waypoints=4) for length in (8, 9, 20, 31)]
    assert [run.way for run in runs] == ["masked", "masked", "masked", "cached"]
    assert_is_the_hooks(runs[-1], hf, "transformer.h.1")


def test_a_call_that_was_itself_at_fault_does_not_count_against_a_way():
    model = ms.wrap(zoo.model("llama"), small.tokenizer())
    items, site = model.encode(zoo_trial.random_prompts([9]), ()), Site(1)

    def way_with_width(width):
        runner = Runner(model, items, [site], NextAnswer(JOB.values))
        runner.run([Intervention([(site, Add(torch.ones(1, 1, width)))])])
        return runner.way

    with pytest.raises(ValueError, match="width"):
        way_with_width(5)
    assert way_with_width(zoo.WIDTH) == "masked"
