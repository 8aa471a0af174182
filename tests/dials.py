"""Small dials on random models, and the plain hooks that they are checked against."""

import copy
from contextlib import ExitStack, contextmanager

import small
import torch

import manifold_steer as ms

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant: {% endif %}"
)
OPENINGS = ["Today is", "It happened late", "Rain is expected", "The talks began on", "Snow on"]
GREEDY = {"do_sample": False, "max_new_tokens": 5}


def chat_tokenizer():
    tokenizer = copy.deepcopy(small.tokenizer())
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def repeating(words, labels=None, **options):
    """A concept in which each value's texts repeat its own word."""
    texts = [f"{start} {word} {word} {word}" for word in words for start in OPENINGS]
    labels = [label for label in labels or words for _ in OPENINGS]
    return ms.Concept.from_texts(texts, labels, **options)


def levels(**options):
    return repeating(["Monday", "Friday", "Sunday"], [1, 2, 3], name="levels", **options)


def ring(**options):
    words = ["night", "early", "closed", "court"]
    return repeating(words, values=words, domain="circle", name="ring", **options)


@contextmanager
def adding(blocks, offsets):
    """Plain hooks that add `offsets[layer]`, or what it gives if it is a function."""

    def hook_for(offset):
        def hook(module, args, output):
            added = offset() if callable(offset) else offset
            if isinstance(output, tuple):
                return (output[0] + added, *output[1:])
            return output + added

        return hook

    with ExitStack() as stack:
        for layer, offset in offsets.items():
            stack.enter_context(blocks[layer].register_forward_hook(hook_for(offset)))
        yield


def greedy(model, tokenizer, prompt, new_tokens=5):
    """The continuation of one prompt, alone in its batch."""
    ids = torch.tensor([tokenizer.encode(prompt)])
    whole = model.generate(
        ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=new_tokens
    )
    return tokenizer.decode(whole[0, ids.shape[1] :], skip_special_tokens=True)
