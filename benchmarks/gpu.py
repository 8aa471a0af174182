"""A sweep and steered generation, on a random model of Llama 3.1 8B's shape in bfloat16.

python benchmarks/gpu.py           # needs a GPU with 24 GB, and flash-attn for flash attention
python benchmarks/gpu.py --tiny    # proves the script anywhere; its times mean nothing
"""

import argparse
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import hook_loop
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import manifold_steer as ms

PROMPTS = [
    f"{opening} the talks began on {day} and continued on"
    for opening in ("As far as we know,", "Much to our surprise,", "In the end,", "As ever,")
    for day in ("Monday", "Tuesday", "Friday", "Saturday")
]


@dataclass(frozen=True)
class Size:
    device: str
    width: int
    heads: int
    depth: int
    vocabulary: int
    pairs: int
    waypoints: int
    new_tokens: int
    repeats: int


FULL = Size(
    device="cuda",
    width=4096,
    heads=32,
    depth=32,
    vocabulary=128_256,
    pairs=21,
    waypoints=50,
    new_tokens=128,
    repeats=3,
)
TINY = Size(
    device="cpu",
    width=32,
    heads=4,
    depth=8,
    vocabulary=50_257,
    pairs=2,
    waypoints=4,
    new_tokens=3,
    repeats=1,
)


def random_llama(size: Size) -> Any:
    config = LlamaConfig(
        hidden_size=size.width,
        intermediate_size=size.width * 7 // 2,
        num_hidden_layers=size.depth,
        num_attention_heads=size.heads,
        num_key_value_heads=size.heads // 4,
        vocab_size=size.vocabulary,
    )
    with torch.device(size.device):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def seconds(call: Callable[[], Any], size: Size) -> list[float]:
    """The time of each of a few calls. The first also checks replay, or compiles."""
    times = []
    for _ in range(size.repeats):
        start = time.perf_counter()
        call()
        if size.device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return times


def time_sweep(model: Any, days: ms.Manifold, size: Size) -> None:
    results = []

    def sweep() -> None:
        options = {"pairs": size.pairs, "waypoints": size.waypoints}
        results.append(ms.compare(model, days, PROMPTS, paths=["manifold", "linear"], **options))

    def one_path_on_the_hook() -> None:
        hook_loop.sweep(model.module, days, model.tokens(PROMPTS), points, torch.arange(28))

    points = days.point([0] * size.waypoints).to(size.device, torch.bfloat16)
    ours = seconds(sweep, size)
    hook = min(seconds(one_path_on_the_hook, size)) * 2 * size.pairs
    print(f"  {results[0].setting}")
    print(f"  sweep: first {ours[0]:.2f} s, best {min(ours):.2f} s; hook, scaled, {hook:.2f} s")


def time_generation(model: Any, days: ms.Manifold, size: Size, cache: str) -> None:
    """With a static cache on CUDA, the unsteered steps are compiled and the steered are not."""
    batch = model.tokenizer(PROMPTS, padding=True, padding_side="left", return_tensors="pt")
    batch = batch.to(size.device)
    length = {"min_new_tokens": size.new_tokens, "max_new_tokens": size.new_tokens}

    def generate() -> None:
        model.module.generate(**batch, **length, cache_implementation=cache, pad_token_id=0)

    blocks = {
        "unsteered": nullcontext(),
        "subspace at the last token": ms.steering(model, days, "Friday"),
        "shift at every token": ms.steering(model, days, "Friday", positions="generated"),
    }
    for name, block in blocks.items():
        with block:
            rate = len(PROMPTS) * size.new_tokens / min(seconds(generate, size))
        print(f"  generation, {cache} cache, {name}: {rate:.0f} tokens a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="run a small shape on the CPU")
    size = TINY if parser.parse_args().tiny else FULL
    if size is FULL and not torch.cuda.is_available():
        parser.error("There is no GPU. Pass --tiny to prove the script on a small shape.")
    print("A CPU, tiny" if size is TINY else torch.cuda.get_device_name())

    llama = random_llama(size)
    # Only the ids of prompts and answers come from the tokenizer, so an open one stands in.
    tokenizer = AutoTokenizer.from_pretrained("gpt2", pad_token="<|endoftext|>")
    model = ms.wrap(llama, tokenizer)
    days = ms.fit(model, ms.concepts.weekdays(), layer=size.depth * 7 // 8)
    hook_loop.TOKENS = 16_384

    for attention in ("sdpa", "flash_attention_2"):
        if attention != "sdpa" and (size is TINY or not find_spec("flash_attn")):
            print(f"{attention}: skipped, since it needs a GPU and the flash-attn package")
            continue
        print(f"{attention}:")
        llama.set_attn_implementation(attention)
        time_sweep(model, days, size)
        for cache in ("dynamic", "static"):
            time_generation(model, days, size, cache)


if __name__ == "__main__":
    main()
