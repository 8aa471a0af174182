"""How exact each dtype is: the largest difference in any month's probability.

    python benchmarks/dtypes.py [MODEL LAYER]

It steers four held-out prompts through six months, and sets that beside the plain hook in the same
dtype. For scale, it also sets that hook beside itself in float32.
"""

import sys

import torch
from transformers import AutoModelForCausalLM

import manifold_steer as ms
from manifold_steer_adapters.language.causal import CausalLM


class HookOnly(CausalLM):
    def replays(self) -> dict:
        return {}


def main(name: str = "gpt2", layer: str = "9") -> None:
    concept = ms.concepts.months()
    prompts = [prompt for prompt, _ in concept.held_out[::13][:4]]
    manifold = exact = None
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        model = ms.wrap(AutoModelForCausalLM.from_pretrained(name, dtype=dtype))
        manifold = manifold or ms.fit(model, concept, int(layer))
        ours, hooks = (
            ms.steer(adapter, manifold, prompts, "January", "June", waypoints=6)
            for adapter in (model, HookOnly(model.backend))
        )
        exact = hooks.probs if exact is None else exact
        print(
            f"{dtype}: {ours.way or 'no'} replay is within {_gap(ours.probs, hooks.probs):.1g} of "
            f"the hook, and {_gap(ours.probs, exact):.1g} of float32. The hook is within "
            f"{_gap(hooks.probs, exact):.1g} of float32."
        )


def _gap(first: torch.Tensor, second: torch.Tensor) -> float:
    return float((first - second)[..., :-1].abs().max())


if __name__ == "__main__":
    main(*sys.argv[1:])
