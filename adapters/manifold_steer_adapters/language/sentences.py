"""The small sentence encoder on which the default judge is built."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
_BATCH_SIZE = 64
_MAX_TOKENS = 256  # as in the encoder's training


@torch.no_grad()
def encode_sentences(texts: Sequence[str]) -> Tensor:
    """The mean of each text's last activations, at length 1: `[text, width]`."""
    tokenizer, model = _load()
    vectors = torch.zeros(len(texts), model.config.hidden_size)
    by_length = torch.tensor([len(text) for text in texts]).argsort()
    for rows in by_length.split(_BATCH_SIZE):
        batch = tokenizer(
            [texts[row] for row in rows],
            padding=True,
            truncation=True,
            max_length=_MAX_TOKENS,
            return_tensors="pt",
        )
        activations = model(**batch).last_hidden_state
        vectors[rows] = (activations * batch["attention_mask"][..., None]).sum(dim=1)
    return torch.nn.functional.normalize(vectors, dim=1)


@cache
def _load() -> tuple[Any, Any]:
    try:
        return AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME).eval()
    except OSError as error:
        raise OSError(
            f"The default judge needs the model {NAME}, which could not be loaded. "
            "Download it, or pass a judge of your own."
        ) from error
