import pytest
import small
import small_encoders
import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import manifold_steer as ms
from manifold_steer_adapters.conformance import LanguageModel
from manifold_steer_adapters.encoders.masked import MaskedLM


def subject_of(hf, blocks, **options):
    return small.subject(ms.wrap(hf, small.tokenizer()), hf, blocks, **options)


class TestArchitectures(LanguageModel):
    @pytest.fixture(scope="class", params=small.ARCHITECTURES)
    @classmethod
    def subject(cls, request):
        *_, blocks, engine = small.ARCHITECTURES[request.param]
        return subject_of(small.model(request.param), blocks, engine=engine)


class TestHalfPrecision(LanguageModel):
    @pytest.fixture(scope="class", params=[torch.bfloat16, torch.float16], ids=str)
    @classmethod
    def subject(cls, request):
        hf = small.model("llama").to(request.param)
        packed = torch.nn.Parameter(torch.zeros(4, dtype=torch.uint8), requires_grad=False)
        hf.register_parameter("packed", packed)  # a quantised model's first parameter
        return subject_of(hf, "model.layers", tolerance=2 * torch.finfo(request.param).eps)


class TestOffloaded(LanguageModel):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, tmp_path_factory):
        folder = small.saved(tmp_path_factory.mktemp("llama"), "llama")
        on_disk = ("model.embed_tokens", "model.layers.0", "model.layers.2", "lm_head")
        places = dict.fromkeys(on_disk, "disk") | dict.fromkeys(
            ("model.layers.1", "model.norm", "model.rotary_emb"), "cpu"
        )
        hf = tf.AutoModelForCausalLM.from_pretrained(
            folder, device_map=places, offload_folder=folder
        )
        return subject_of(hf, "model.layers", is_thread_safe=False)  # weights come and go


class TestVisionAndText(LanguageModel):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls):
        vision = small.WIDE | {
            "num_hidden_layers": 5,
            "intermediate_size": 32,
            "image_size": 28,
            "patch_size": 14,
        }
        config = tf.Gemma3Config(
            text_config=small.config("gemma3"),
            vision_config=vision,
            mm_tokens_per_image=4,
            initializer_range=0.2,
        )
        torch.manual_seed(0)
        return subject_of(
            tf.Gemma3ForConditionalGeneration(config).eval(), "model.language_model.layers"
        )


def steered(model, manifold, prompts=("Today is Monday. Tomorrow is",), **options):
    return ms.steer(model, manifold, prompts, "Monday", "Thursday", **options)


def test_replay_that_runs_but_is_wrong_gives_way_to_the_next():
    """GPT-Neo's window counts slots, so it is right for a few waypoints and wrong for many."""
    torch.manual_seed(0)
    config = tf.GPTNeoConfig(
        vocab_size=len(small.tokenizer()),
        hidden_size=32,
        num_layers=2,
        num_heads=4,
        window_size=16,
        attention_types=[[["global", "local"], 1]],
        initializer_range=0.2,
    )
    model = ms.wrap(tf.GPTNeoForCausalLM(config).eval(), small.tokenizer())
    manifold = ms.fit(model, ms.concepts.weekdays(), 0)
    few, many = (steered(model, manifold, waypoints=k) for k in (2, 40))
    assert (few.way, many.way) == ("masked", "cached")
    torch.testing.assert_close(many.probs[:, [0, -1]], few.probs, rtol=1e-4, atol=0)


def test_a_users_hook_that_replay_cannot_follow_voids_the_remembered_check(tiny, days):
    assert steered(tiny, days).way == "masked"

    def double_last_token(module, args, h):
        return torch.cat([h[:, :-1], 2 * h[:, -1:] + 1], dim=1)

    with tiny.model.transformer.h[2].mlp.register_forward_hook(double_last_token):
        assert steered(tiny, days).way == "cached"


def test_replay_skips_the_blocks_below(tiny, days):
    tokens = []
    with tiny.model.transformer.h[0].mlp.register_forward_hook(
        lambda m, a, h: tokens.append(h.shape[:2].numel())
    ):
        prompt = len(steered(tiny, days, waypoints=200).inputs[0])
    assert sum(tokens) == 3 * prompt  # once, and at two waypoints for the check


def test_batches_shrink_after_running_out_of_memory(days):
    model = ms.wrap(small.model(), small.tokenizer())
    prompts = [x for x, _ in days.held_out[:9]]
    expected = steered(model, days, prompts)

    def cramped(module, args):
        if args[0].shape[:2].numel() > 40:
            raise torch.OutOfMemoryError

    with model.model.transformer.h[2].register_forward_pre_hook(cramped):
        run = steered(model, days, prompts)
        refitted = ms.fit(ms.wrap(model.model, small.tokenizer()), ms.concepts.weekdays(), 1, 8)
    assert run.engine == "replay"
    torch.testing.assert_close(run.probs, expected.probs)
    torch.testing.assert_close(refitted.point(2.5), days.point(2.5), atol=1e-4, rtol=0)


def test_a_tokenizer_that_adds_its_own_space():
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Digits(True)]
    )
    inner.train_from_iterator(["a = May 10 11"] * 3, trainers.BpeTrainer(show_progress=False))
    model = ms.wrap(small.model(), tf.PreTrainedTokenizerFast(tokenizer_object=inner))
    spelled = {
        x: [inner.id_to_token(i) for i in model.prompts.spell(x)] for x in (" May", " 10", "10")
    }
    assert spelled == {" May": ["▁May"], " 10": ["▁", "1", "0"], "10": ["1", "0"]}


def test_another_model_of_the_same_width_is_refused(days):
    other = ms.wrap(small.model(seed=1), small.tokenizer())
    with pytest.raises(ValueError, match="fitted on another model"):
        steered(other, days)
    assert steered(other, days.unchecked()).probs.shape == (1, 50, 8)
    same = ms.wrap(small.model().to(torch.bfloat16), small.tokenizer())
    assert steered(same, days).engine == "replay"


def test_beams_of_a_prompt_share_its_target(tiny, days):
    prompts, to = ["Today is", "Games will be played Friday and"], ["Monday", "Friday"]

    def beams(prompts, to):
        batch = small.tokenizer()(prompts, padding=True, padding_side="left", return_tensors="pt")
        with ms.steering(tiny, days, to=to):
            return tiny.model.generate(**batch, num_beams=3, max_new_tokens=3)[:, -3:].tolist()

    assert beams(prompts, to) == beams(prompts[:1], to[0]) + beams(prompts[1:], to[1])


def test_a_static_cache_hides_the_padding_but_positions_still_count_real_tokens():
    model = ms.wrap(small.model("llama"), small.tokenizer())
    manifold = ms.fit(model, ms.concepts.weekdays(), 0)
    prompts = ["Today is", "Games will be played Friday and"]
    batch = small.tokenizer()(prompts, padding=True, padding_side="left", return_tensors="pt")

    def logits(cache):
        options = {"output_logits": True, "return_dict_in_generate": True, "max_new_tokens": 2}
        with ms.steering(model, manifold, to="Friday", positions=1):
            return model.model.generate(**batch, cache_implementation=cache, **options).logits

    torch.testing.assert_close(logits("static"), logits("dynamic"), atol=1e-4, rtol=0)


def test_generating_from_right_padding_is_refused(tiny, days):
    batch = small.tokenizer()(["Today", "Today is"], padding=True, return_tensors="pt")
    with pytest.raises(ValueError, match="padded on the right"), ms.steering(tiny, days, to=1):
        tiny.model.generate(**batch, max_new_tokens=1)


def test_fewer_targets_than_prompts_are_refused(tiny, days):
    with pytest.raises(ValueError, match="4 inputs, but 2"), ms.steering(tiny, days, to=[0, 1]):
        tiny.model(torch.arange(12).view(4, 3))


def test_each_use_of_a_cached_prefix_is_steered_and_its_continuation_is_not(tiny, days):
    ids = torch.arange(5, 11)[None]
    with ms.steering(tiny, days, to=1):
        expected = tiny.model(ids[:, :5]).logits[0, -1]
    caches, changed = [tiny.model(ids[:, :3]).past_key_values for _ in range(2)], []
    with ms.steering(tiny, days, to=1):
        for cache in caches:
            changed.append(tiny.model(ids[:, 3:5], past_key_values=cache).logits[0, -1])
        onward = tiny.model(ids[:, 5:], past_key_values=caches[1]).logits
    torch.testing.assert_close(changed, [expected] * 2, atol=1e-4, rtol=0)
    torch.testing.assert_close(onward, tiny.model(ids[:, 5:], past_key_values=caches[0]).logits)


def test_a_folder_is_a_model(tmp_path, days, tiny):
    torch.testing.assert_close(
        steered(small.saved(tmp_path), days).probs, steered(tiny, days).probs
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ms.wrap(small.model()), "no tokenizer"),
        (lambda: ms.wrap(small.model().transformer), "not a causal language model"),
        (lambda: ms.wrap(small.model(), small.tokenizer(), layers="h"), "'transformer.h'"),
        (lambda: ms.wrap("/no/such/folder"), "Cannot load the model '/no/such/folder'"),
        (lambda: ms.wrap("gpt2", device="tpu"), "device 'tpu'"),
    ],
)
def test_what_cannot_be_wrapped_says_why(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_masked_language_model_is_not_taken_for_a_causal_one():
    bert = tf.AutoModelForCausalLM.from_config(tf.BertConfig(**small.WIDE, intermediate_size=8))
    assert isinstance(ms.wrap(bert, small_encoders.tokenizer()), MaskedLM)


def test_weights_loaded_in_place_are_another_model():
    model = ms.wrap(small.model(), small.tokenizer())
    days = ms.fit(model, ms.concepts.weekdays(), layer=1)
    model.model.load_state_dict(small.model(seed=1).state_dict())
    with pytest.raises(ValueError, match="another model"):
        ms.steer(model, days, "Today is", 0, 3)
