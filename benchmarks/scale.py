"""Time and peak memory at the usual size and at ten times it, each in a process of its own.

The model is a small random GPT-2, so that what grows is our own work and not the model's.
"""

import resource
import subprocess
import sys
import time

import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

import manifold_steer as ms

USUAL = {
    "fit, prompts": 1000,
    "steer, prompts": 1000,
    "steer from their own places by 500 waypoints, prompts": 1000,
    "fit and compare, values": 100,
    "compare, waypoints": 50,
}


def job(name: str, size: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained("gpt2")
    torch.manual_seed(0)
    model = ms.wrap(
        GPT2LMHeadModel(
            GPT2Config(
                n_embd=128, n_layer=3, n_head=4, vocab_size=8192, bos_token_id=0, eos_token_id=0
            )
        ),
        tokenizer,
    )
    words = [
        w[1:]
        for w in tokenizer.batch_decode([[i] for i in range(8192)])
        if w[0] == " " and w[1:].isalpha() and w.islower()
    ]
    values = [w for w in words if len(bare := tokenizer.encode(w)) > 1 or bare[0] < 8192][
        : size if "values" in name else 12
    ]
    prompts = torch.randint(8192, (size if "prompts" in name else 3 * len(values), 13)).tolist()
    concept = ms.Concept([(x, values[i % len(values)]) for i, x in enumerate(prompts)], values)
    start = time.process_time()
    manifold = ms.fit(model, concept, 1)
    if not name.startswith("fit"):
        start = time.process_time()
    if "own places" in name:
        ms.steer(model, manifold, prompts, None, 5, waypoints=500)
    elif name.startswith("steer"):
        ms.steer(model, manifold, prompts, 0, 5, waypoints=5)
    if "compare" in name:
        str(
            ms.compare(
                model,
                manifold,
                prompts[:16],
                waypoints=size if "waypoints" in name else 50,
                paths=["manifold", "linear"],
            )
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{time.process_time() - start:.1f} s, {peak:.2f} GB")


if __name__ == "__main__":
    if sys.argv[1:]:
        job(sys.argv[1], int(sys.argv[2]))
    else:
        for name, usual in USUAL.items():
            for size in (usual, 10 * usual):
                print(f"{name} = {size}: ", end="", flush=True)
                subprocess.run([sys.executable, __file__, name, str(size)], check=True)
