"""Cached replay against a batched hook, on a hybrid and on an ALiBi model.

    python benchmarks/cached.py

The models have random weights, 12 blocks of width 256, and GPT-2's vocabulary. The job is 16
prompts of 40 tokens at 50 waypoints, written at layer 9. Times are CPU seconds.
"""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import transformers
from torch import Tensor

import manifold_steer as ms

T = TypeVar("T")
LAYER, PROMPTS, TOKENS, WAYPOINTS = 9, 16, 40, 50
SHARED = {"vocab_size": 50257, "hidden_size": 256, "num_hidden_layers": 12}
SETTINGS = {
    "qwen3_5_text": {
        "intermediate_size": 896,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "linear_num_key_heads": 4,
        "linear_num_value_heads": 4,
    },
    "bloom": {"n_head": 4},
}


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.process_time()
    return work(), time.process_time() - start


@torch.no_grad()
def hooked(
    model: Any, manifold: ms.Manifold, prompts: Tensor, places: Tensor, tokens: list[int]
) -> Tensor:
    """Some tokens' total probability `[prompt, waypoint]`. A prompt's waypoints are one batch."""

    def write(module: Any, args: Any, output: Any) -> None:
        hidden = output if isinstance(output, Tensor) else output[0]
        hidden[:, -1] = manifold.write(hidden[:, -1], to=places.tolist())

    def last_logits(prompt: Tensor) -> Tensor:
        ids = prompt.expand(len(places), -1)
        return model(ids, logits_to_keep=1, use_cache=False).logits[:, -1]

    base = model.base_model
    with (base.h if hasattr(base, "h") else base.layers)[LAYER].register_forward_hook(write):
        rows = [last_logits(prompt).softmax(dim=-1)[:, tokens] for prompt in prompts]
    return torch.stack(rows).sum(dim=-1)


def measure(name: str) -> None:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SHARED, **SETTINGS[name])
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained("gpt2")
    wrapped = ms.wrap(model, tokenizer)
    values = ["red", "green", "blue", "black", "white", "brown"]
    examples = [(torch.randint(1000, (8,)).tolist(), value) for value in values * 4]
    manifold = ms.fit(wrapped, ms.Concept(examples, values), LAYER, smoothing=0)
    prompts = torch.randint(50000, (PROMPTS, TOKENS))

    def steer() -> ms.Trajectory:
        return ms.steer(wrapped, manifold, prompts.tolist(), "red", "brown", waypoints=WAYPOINTS)

    (run, first), (_, later) = timed(steer), timed(steer)
    places = torch.linspace(0, len(values) - 1, WAYPOINTS)
    red = tokenizer.encode("red red")
    expected, hook = timed(lambda: hooked(model, manifold, prompts, places, red))
    torch.testing.assert_close(run.probs[..., 0], expected, rtol=1e-3, atol=0)
    print(
        f"{name}: the hook takes {hook:.1f} s. {run.way.capitalize()} replay is "
        f"{hook / later:.1f} times faster, and {hook / first:.1f} times on the call that checks it."
    )


if __name__ == "__main__":
    for architecture in SETTINGS:
        measure(architecture)
