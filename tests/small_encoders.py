"""Small random encoders of real architectures, and a tokenizer in the manner of BERT's."""

import re
from functools import cache

import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

import manifold_steer as ms

WIDE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
BERT = WIDE | {"intermediate_size": 64, "initializer_range": 0.2, "max_position_embeddings": 64}
STACKS = {
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64,
    "init_std": 0.2,
}
SETTINGS = {
    "bert": BERT,
    "roberta": BERT,
    "albert": BERT,
    "longformer": BERT | {"attention_window": 16},
    "modernbert": BERT | {"cls_token_id": 2, "sep_token_id": 3},
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4},
    "bart": STACKS,
}


@cache
def tokenizer():
    """It drops capitals, and has a token for each word of the weekdays' prompts and each digit."""
    concept = ms.concepts.weekdays()
    text = " ".join(x for x, _ in concept.examples + concept.held_out).lower()
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<extra_id_0>"]
    digits = [f"{prefix}{digit}" for prefix in ("", "##") for digit in range(10)]
    words = [*special, "=", *digits, *sorted(set(re.findall(r"\w+|[^\w\s]", text)))]
    inner = Tokenizer(models.WordPiece({word: i for i, word in enumerate(words)}))
    inner.normalizer = normalizers.BertNormalizer()
    inner.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    inner.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    inner.decoder = decoders.WordPiece()
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        pad_token="[PAD]",
        unk_token="[UNK]",
        cls_token="[CLS]",
        sep_token="[SEP]",
        mask_token="[MASK]",
        additional_special_tokens=["<extra_id_0>"],
        model_input_names=["input_ids", "attention_mask"],
    )


def of_text(kind, auto_class=tf.AutoModelForMaskedLM, **settings):
    special = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "decoder_start_token_id": 2}
    own = SETTINGS[kind] | special | {"vocab_size": len(tokenizer())} | settings
    torch.manual_seed(0)
    return auto_class.from_config(tf.AutoConfig.for_model(kind, **own)).eval()


def shares(logits, values):
    """From logits `[vocabulary]` to the probability of each value, and then of anything else."""
    ids = tokenizer().convert_tokens_to_ids([value.lower() for value in values])
    own = logits.softmax(-1)[ids]
    return torch.cat([own, 1 - own.sum(0, keepdim=True)])
