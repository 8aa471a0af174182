"""A sweep on a randomly initialised model of Llama 3.1 8B's shape, in bfloat16.

python benchmarks/gpu.py           # needs a GPU with 24 GB
python benchmarks/gpu.py --tiny    # proves the script anywhere; its time means nothing
"""

import sys
import time

import hook_loop
import torch
from speed import PROMPTS
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import manifold_steer as ms

tiny = "--tiny" in sys.argv
if not tiny and not torch.cuda.is_available():
    sys.exit("There is no GPU. Pass --tiny to prove the script on a small shape.")
device, width = ("cpu", 32) if tiny else ("cuda", 4096)
pairs, waypoints = (2, 4) if tiny else (21, 50)
config = LlamaConfig(
    hidden_size=width,
    intermediate_size=width * 7 // 2,
    num_hidden_layers=32,
    num_attention_heads=4 if tiny else 32,
    num_key_value_heads=1 if tiny else 8,
    vocab_size=50_257 if tiny else 128_256,
)
with torch.device(device):
    llama = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
# Only the answers' ids come from the tokenizer, so an open one stands in for Llama's.
model = ms.wrap(llama, AutoTokenizer.from_pretrained("gpt2"))
manifold = ms.fit(model, ms.concepts.weekdays(), layer=28)

times = []
for _ in range(3):  # results come back to the CPU, so no call ends early
    start = time.perf_counter()
    result = ms.compare(
        model, manifold, PROMPTS, paths=["manifold", "linear"], pairs=pairs, waypoints=waypoints
    )
    times.append(time.perf_counter() - start)

points = manifold.point([0] * waypoints).to(device, torch.bfloat16)
hook_loop.TOKENS = 16_384
for _ in range(2):
    start = time.perf_counter()
    hook_loop.sweep(llama, manifold, model.tokens(PROMPTS), points, torch.arange(28))  # type: ignore[attr-defined]
    hook = (time.perf_counter() - start) * 2 * pairs
print(result.setting, "on", "a CPU, tiny" if tiny else torch.cuda.get_device_name())
print(f"first {times[0]:.2f} s, best {min(times):.2f} s; batched hook, scaled, {hook:.2f} s")
