"""Models that are not quite what their name says: adapted, trained further, resized, quantised."""

import pytest
import small
import torch
import transformers
import zoo
import zoo_trial
from transformers.quantizers.quantizer_mxfp4 import Mxfp4HfQuantizer

import manifold_steer as ms

peft = pytest.importorskip("peft")
JOB = zoo_trial.JOBS["last token"]
PROMPTS = zoo_trial.random_prompts([9, 5])


def steered(model, manifold):
    return ms.steer(model, manifold, PROMPTS, "Monday", "Tuesday", waypoints=2)


def with_virtual_tokens(kind):
    settings = kind(task_type="CAUSAL_LM", num_virtual_tokens=3)
    return peft.get_peft_model(zoo.model("llama"), settings).eval()


@pytest.mark.parametrize("kind", [peft.PromptTuningConfig, peft.PrefixTuningConfig])
@pytest.mark.parametrize("job", zoo_trial.JOBS)
def test_virtual_tokens_do_not_move_the_site(kind, job):
    result = zoo_trial.trial(with_virtual_tokens(kind), zoo_trial.JOBS[job])
    assert result.is_right
    assert result.way != "hook"


@pytest.mark.filterwarnings("ignore:Position ids are not supported")
@pytest.mark.parametrize("position", [-1, 1])
def test_virtual_tokens_do_not_move_the_site_in_the_users_own_calls(position):
    hf = with_virtual_tokens(peft.PromptTuningConfig)
    model, ids = ms.wrap(hf, small.tokenizer()), torch.tensor(PROMPTS[:1])
    manifold = zoo_trial.fitted(model, JOB)

    def write(module, args, output):
        if output.shape[1] > 1:
            slot = position if position < 0 else 3 + position
            output[:, slot] = manifold.write(output[:, slot], to="Tuesday")

    @torch.no_grad()
    def logits():
        options = {"output_logits": True, "return_dict_in_generate": True, "max_new_tokens": 2}
        generated = hf.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)
        return hf(input_ids=ids).logits, generated.logits

    with model.backend.blocks[1].register_forward_hook(write):
        expected = logits()
    with ms.steering(model, manifold, to="Tuesday", positions=position):
        torch.testing.assert_close(logits(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        peft.LoraConfig(target_modules="all-linear", lora_alpha=64, init_lora_weights=False),
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
    ],
    ids=["LoRA", "prompt tuning"],
)
def test_a_manifold_of_an_adapter_is_refused_while_that_is_switched_off(settings):
    hf = peft.get_peft_model(zoo.model("llama"), settings).eval()
    model = ms.wrap(hf, small.tokenizer())
    manifold = zoo_trial.fitted(model, JOB)
    before = steered(model, manifold).probs
    with hf.disable_adapter(), pytest.raises(ValueError, match="another model"):
        steered(model, manifold)
    torch.testing.assert_close(steered(model, manifold).probs, before)


def train_fused(hf):
    optimizer = torch.optim.AdamW(hf.parameters(), lr=0.2, fused=True)
    ids = torch.tensor(PROMPTS[:1])
    hf(ids, labels=ids).loss.backward()
    optimizer.step()


def copy_data(hf):
    hf.model.layers[0].mlp.up_proj.weight.data.copy_(torch.randn(2 * zoo.WIDTH, zoo.WIDTH))


def assign(hf):
    hf.load_state_dict(zoo.model("llama", seed=1).state_dict(), assign=True)


@pytest.mark.parametrize("change", [train_fused, copy_data, assign])
def test_weights_that_changed_unseen_are_another_model(change):
    model = ms.wrap(zoo.model("llama"), small.tokenizer())
    manifold = zoo_trial.fitted(model, JOB)
    steered(model, manifold)
    change(model.model)
    with pytest.raises(ValueError, match="another model"):
        steered(model, manifold)


def test_a_resized_model_must_be_given_its_tokenizer(tmp_path):
    zoo.model("llama").save_pretrained(tmp_path)
    small.tokenizer().save_pretrained(tmp_path)
    hf = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert ms.wrap(hf).vocabulary > len(small.tokenizer())  # Spare rows are no sign of a change.
    hf.resize_token_embeddings(zoo.VOCABULARY + 2, mean_resizing=False)
    with pytest.raises(ValueError, match=r"resized.*ms\.wrap\(model, tokenizer\)"):
        ms.wrap(hf)
    assert ms.wrap(hf, small.tokenizer()).vocabulary == zoo.VOCABULARY + 2


def test_weights_that_are_quantised_for_inference_alone_cannot_be_tuned():
    """Its kernels need a GPU, so this is MXFP4's quantizer on a model that is not packed."""
    hf = zoo.model("gpt_oss")
    hf.hf_quantizer = Mxfp4HfQuantizer(transformers.Mxfp4Config())
    model = ms.wrap(hf, small.tokenizer())
    manifold = zoo_trial.fitted(model, JOB)
    assert steered(model, manifold).engine == "replay"
    with pytest.raises(RuntimeError, match="need gradients"):
        ms.tune(model, manifold, PROMPTS)
