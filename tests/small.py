"""Three-layer random models of real architectures."""

from functools import cache

import torch
import transformers as tf

from manifold_steer_adapters.conformance import LanguageSubject, small_tokenizer

tokenizer = cache(small_tokenizer)

WIDE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
LLAMA = WIDE | {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
MIXED = {
    "sliding_window": 4,
    "layer_types": ["full_attention", "sliding_attention", "full_attention"],
}

# name: model type, its settings, the path of its blocks, and the engine that it should run on
ARCHITECTURES = {
    "gpt2": ("gpt2", WIDE | {"n_positions": 256}, "transformer.h", "replay"),
    "llama": ("llama", LLAMA, "model.layers", "replay"),
    "qwen3": ("qwen3", LLAMA, "model.layers", "replay"),
    "gemma2": (
        "gemma2",
        LLAMA | MIXED | {"final_logit_softcapping": 3.0},
        "model.layers",
        "replay",
    ),
    "gemma3": ("gemma3_text", LLAMA | MIXED, "model.layers", "replay"),
    "mistral": ("mistral", LLAMA | {"sliding_window": 4}, "model.layers", "replay"),
    "gpt_neox": ("gpt_neox", WIDE | {"intermediate_size": 64}, "gpt_neox.layers", "replay"),
    "mixtral": ("mixtral", LLAMA | {"num_local_experts": 4}, "model.layers", "replay"),
    "gptj": ("gptj", WIDE | {"rotary_dim": 4}, "transformer.h", "replay"),
    "bloom": ("bloom", WIDE, "transformer.h", "replay"),
    "mpt": ("mpt", {"d_model": 32, "n_heads": 4, "n_layers": 3}, "transformer.blocks", "replay"),
    "mamba": (
        "mamba",
        {"hidden_size": 32, "num_hidden_layers": 3, "state_size": 4},
        "backbone.layers",
        "replay",
    ),
}


def config(name, **settings):
    kind, own, *_ = ARCHITECTURES[name]
    special = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    # Weights this large make attention sharp, so that a wrong mask or position shows.
    shared = {
        "vocab_size": len(tokenizer()),
        "initializer_range": 0.2,
        "tie_word_embeddings": False,
    }
    return tf.AutoConfig.for_model(kind, **(special | shared | own | settings))


def model(name="gpt2", seed=0, **settings):
    torch.manual_seed(seed)
    return tf.AutoModelForCausalLM.from_config(config(name, **settings)).eval()


def saved(folder, name="gpt2"):
    model(name).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def subject(held, hf, blocks, **options):
    """A Hugging Face model `hf`, which the user holds as `held`."""

    def encoded(prompts, side):
        return tokenizer()(
            prompts,
            padding=True,
            padding_side=side,
            return_tensors="pt",
            return_token_type_ids=False,
        ).to(device)

    def generate(prompts, count, cache, stop=None):
        batch = encoded(prompts, "left")
        ids = hf.generate(
            **batch,
            max_new_tokens=count,
            use_cache=cache,
            do_sample=False,
            eos_token_id=stop,
            pad_token_id=0,
        )
        return ids[:, batch.input_ids.shape[1] :].tolist()

    def last_logits(prompts, side):
        batch = encoded(prompts, side)
        counts = batch.attention_mask.cumsum(1)
        logits = hf(**batch, position_ids=(counts - 1).clamp_min(0)).logits
        return logits[range(len(prompts)), counts.argmax(1)].cpu()

    device = "cuda" if hf.device.type == "cuda" else "cpu"
    defaults = {
        "model": held,
        "root": hf,
        "sites": dict(enumerate(hf.get_submodule(blocks))),
        "tokenizer": tokenizer(),
        "ids": tokenizer().encode,
        "logits": lambda ids: hf(ids.to(device)).logits.cpu(),
        "generate": generate,
        "batch": last_logits,
    }
    return LanguageSubject(**(defaults | options))
