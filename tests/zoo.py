"""A small random model of any causal architecture in the installed transformers.

Each starts from its architecture's default configuration, so that it keeps its own kind of
attention, positions and experts. Only the sizes change. Windows and chunks become shorter than a
prompt, and each kind of block is put both below and above the middle of the model.
"""

import inspect

import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

ARCHITECTURES = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
IS_VERSION_5 = int(transformers.__version__.split(".")[0]) >= 5
DEPTH, WIDTH, HEADS, HEAD_WIDTH, WINDOW = 4, 32, 4, 8, 6
VOCABULARY = 640
MOST_PARAMETERS = 5_000_000

# Each size, and the names that configurations have for it.
_NAMES = {
    "depth": (
        DEPTH,
        """num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_blocks
        num_decoder_layers num_encoder_layers depth""",
    ),
    "width": (
        WIDTH,
        """hidden_size d_model n_embd emb_dim embedding_dim embedding_size word_embed_proj_dim
        input_embedding_size output_embedding_size lru_width dim_model_base ple_embed_dim
        shape_embed_dim pronunciation_embed_dim out_hidden_size""",
    ),
    "feed-forward width": (
        2 * WIDTH,
        """intermediate_size ffn_dim ffn_hidden_size d_inner dff dim_ff decoder_ffn_dim
        encoder_ffn_dim feed_forward_size dense_intermediate_size intermediate_size_mlp
        mamba_d_ssm mlp_dim""",
    ),
    "expert width": (
        16,
        """moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        moe_shared_expert_intermediate_size expert_ffn_hidden_size router_hidden_size""",
    ),
    "heads": (
        HEADS,
        """num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads
        encoder_attention_heads num_decoder_attention_heads num_encoder_attention_heads
        linear_num_heads linear_num_value_heads swa_num_attention_heads index_n_heads""",
    ),
    "key heads": (
        2,
        """num_key_value_heads num_kv_heads linear_num_key_heads swa_num_key_value_heads
        num_global_key_value_heads n_mamba_heads""",
    ),
    "head width": (
        HEAD_WIDTH,
        """head_dim d_head dim_head attention_head_size kv_channels v_head_dim qk_nope_head_dim
        qk_rope_head_dim linear_head_dim linear_key_head_dim linear_value_head_dim swa_head_dim
        global_head_dim mamba_d_head mamba_head_dim query_pre_attn_scalar""",
    ),
    "rank": (
        16,
        """kv_lora_rank q_lora_rank o_lora_rank adapter_rank laurel_rank hc_lowrank index_head_dim
        hidden_size_per_layer_input""",
    ),
    "state": (4, "state_size ssm_state_size mamba_d_state mamba_dt_rank time_step_rank rotary_dim"),
    "state heads": (8, "mamba_n_heads mamba_num_heads"),
    "experts": (
        4,
        "num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num",
    ),
    "active experts": (2, "num_experts_per_tok num_experts_per_token moe_k moe_topk o_groups"),
    "groups": (
        1,
        "n_group n_groups topk_group num_expert_group first_k_dense_replace attn_layer_offset",
    ),
    "period": (
        2,
        """attn_layer_period global_attn_every_n_layers layer_group_size no_rope_layer_interval
        num_kv_shared_layers max_window_layers""",
    ),
    "window": (
        WINDOW,
        """sliding_window sliding_window_size window_size attention_window_size local_attention
        attention_chunk_size""",
    ),
    "scan chunk": (8, "chunk_size mamba_chunk_size"),
    "context": (256, "max_position_embeddings n_positions n_ctx max_seq_len context_length"),
    "vocabulary": (VOCABULARY, "vocab_size vocab_size_per_layer_input decoder_vocab_size"),
    "special token": (0, "bos_token_id eos_token_id pad_token_id decoder_start_token_id"),
}
SIZES = {name: size for size, names in _NAMES.values() for name in names.split()}

# What an architecture needs besides, because its sizes depend on each other or because its default
# leaves out the kind of block that its released models have.
_ROTARY = {"rope_type": "default", "rope_theta": 10000.0}
_EXPERTS = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1}
_COHERE = {"logit_scale": 1.0}
_GEMMA_4 = {"num_kv_shared_layers": 2, "global_head_dim": HEAD_WIDTH}
SPECIAL = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "blt": {"encoder_hash_byte_group_vocab": 64},
    "cohere": _COHERE,
    "cohere2": _COHERE,
    "cohere2_moe": _COHERE,
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": _ROTARY | {"mrope_section": [2, 1, 1]}}
    },
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 10000.0, "clip_qkv": 8.0}},
    "deepseek_v2": _EXPERTS,
    "deepseek_v4": {"num_key_value_heads": 1, "partial_rotary_factor": 0.5},
    "dots1": _EXPERTS,
    "gemma4_text": _GEMMA_4,
    "gemma4_unified_text": _GEMMA_4,
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "hunyuan_v1_dense": {"head_dim": HEAD_WIDTH},
    "hunyuan_v1_moe": {"head_dim": HEAD_WIDTH},
    "inkling_text": {"logits_mup_width_multiplier": 1.0},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2, "full_attn_idxs": [1, 3]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "ministral": {"head_dim": HEAD_WIDTH},
    "nemotron": {"num_key_value_heads": 2},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": HEAD_WIDTH,
        "indexer_budget": 64,
        "indexer_compress_ratio": 2,
    },
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * DEPTH},
    "xlm": {"causal": True},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
}


class TooLarge(Exception):
    """The configuration has a size that the tables here do not know."""


def config(name, **settings):
    """The small configuration of an architecture, such as "llama"."""
    return CONFIG_MAPPING[name](**_shrunk(CONFIG_MAPPING[name]()) | settings)


def model(name, dtype=torch.float32, attention=None, seed=0, **settings):
    """A small random model, with the same weights in every dtype up to their rounding."""
    small = config(name, **settings)
    options = {"attn_implementation": attention} if attention else {}
    with torch.device("meta"):
        empty = transformers.AutoModelForCausalLM.from_config(small, **options)
    size = sum(tensor.numel() for tensor in [*empty.parameters(), *empty.buffers()])
    if size > MOST_PARAMETERS:
        raise TooLarge(f"It still has {size:,} parameters.")

    torch.manual_seed(seed)
    built = transformers.AutoModelForCausalLM.from_config(small, dtype=dtype, **options)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in built.parameters():
            # Weights this large make attention sharp, so that a wrong mask or position shows.
            # Gates that start at zero would hide a whole branch.
            if parameter.ndim > 1 or not parameter.any():
                parameter.copy_(0.2 * torch.randn(parameter.shape, generator=generator))
    return built.eval()


def _shrunk(default):
    """The settings that make a configuration small, with those of its parts."""
    accepted = inspect.signature(type(default).__init__).parameters
    values = default.to_dict()
    depth = getattr(default, "num_hidden_layers", None)
    settings = {"is_decoder": True} if "is_decoder" in values else {}
    for key, value in values.items():
        if key in default.sub_configs and isinstance(value, dict):
            part = getattr(default, key)
            settings[key] = _shrunk(part)
            if default.sub_configs[key] is transformers.AutoConfig:
                settings[key]["model_type"] = part.model_type
        elif key not in accepted:
            continue
        elif key in SIZES and value:
            settings[key] = SIZES[key]
        elif isinstance(value, list) and len(value) == depth and depth > DEPTH:
            kinds = list(dict.fromkeys(value))
            settings[key] = [kinds[i % len(kinds)] for i in range(DEPTH)]
    if "kv_lora_rank" in settings and "num_key_value_heads" in settings:
        settings["num_key_value_heads"] = HEADS  # Latent attention has a key for each head.
    return settings | SPECIAL.get(default.model_type, {})
