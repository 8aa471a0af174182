"""The baseline: a well-batched hook loop that computes only the last token's logits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from manifold_steer import Manifold

TOKENS = 2048  # in a batch. Prompts of one length share it, so nothing is padded.


def last_logits(model: Any, layer: int, ids: Tensor, write: Callable[[Tensor], None]) -> Tensor:
    if hasattr(model, "run_with_hooks"):
        hooks = [
            (f"blocks.{layer}.hook_resid_post", lambda h, hook: write(h)),
            (f"blocks.{model.cfg.n_layers - 1}.hook_resid_post", lambda h, hook: h[:, -1:]),
        ]
        if hasattr(model, "original_model"):
            return model.run_with_hooks(ids, fwd_hooks=hooks[:1], logits_to_keep=1)[:, -1]
        return model.run_with_hooks(ids, fwd_hooks=hooks)[:, -1]
    base = model.base_model
    block = (base.h if hasattr(base, "h") else base.layers)[layer]
    with block.register_forward_hook(lambda module, args, h: write(h)):
        return model(ids, logits_to_keep=1, use_cache=False).logits[:, -1]


@torch.no_grad()
def sweep(
    model: Any,
    manifold: Manifold,
    prompts: Sequence[Sequence[int]],
    points: Tensor,
    answers: Tensor,
) -> Tensor:
    """The probabilities `[prompt, point, answer]` of some tokens, under the subspace write."""
    basis, by_length = manifold.subspace.basis.to(points), defaultdict(list)
    for i, ids in enumerate(prompts):
        by_length[len(ids)] += [(i, k) for k in range(len(points))]
    result = torch.empty(len(prompts), len(points), len(answers))
    for length, cases in by_length.items():
        for batch in torch.tensor(cases).split(max(1, TOKENS // length)):
            rows, ks = batch.T

            def write(h: Tensor, x: Tensor = points[ks]) -> None:
                h[:, -1] += (x - h[:, -1]) @ basis @ basis.T

            ids = torch.tensor([prompts[i] for i in rows], device=points.device)
            result[rows, ks] = (
                last_logits(model, int(manifold.layer), ids, write)
                .softmax(-1)[:, answers]
                .float()
                .cpu()
            )
    return result
