"""Applying a linear head ourselves, without ever holding all of the logits.

Only the normaliser needs the whole vocabulary. Summed a tile at a time it stays in the processor's
cache, which on GPT-2 takes a third less time than the head and a softmax.
"""

from dataclasses import dataclass
from typing import Any

import torch
from einops import einsum, rearrange
from torch import Tensor, nn

from manifold_steer.running.readout import Outputs
from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.answers import AnswerTree, SideEffects
from manifold_steer_adapters.language.backend import Backend
from manifold_steer_adapters.language.layout import Layout

_TILE = 1024  # tokens of the vocabulary at a time


@dataclass(frozen=True)
class LinearHead:
    module: nn.Module
    weight: Tensor  # [vocabulary, width]
    bias: Tensor  # [vocabulary]

    @classmethod
    def of(cls, backend: Backend) -> "LinearHead | None":
        """The model's head, where this gains: in float32 on a CPU, with no hook to honour."""
        weights = backend.head_weights()
        if backend.head is None or weights is None or hooks.has_users_hooks(backend.head):
            return None
        weight, bias = weights
        if not weight.is_cpu or weight.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return None
        if type(weight) not in (Tensor, nn.Parameter):  # A sharded one is only a part of the head.
            return None
        bias = weight.new_zeros(len(weight)) if bias is None else bias.detach()
        return cls(backend.head, weight.detach(), bias)

    def inputs(
        self, backend: Backend, ids: Tensor, layout: Layout | None, cache: Any
    ) -> Tensor | None:
        """What enters the head, `[row, token, width]`. None if the model alters what leaves it.

        The head gets no tokens, and a ramp takes the place of its output. A model that caps or
        scales its logits gives back another ramp.
        """
        entered, ramp = [], torch.linspace(-100, 100, len(self.weight))[None, None]

        def keep(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            entered.append(args[0])
            return (args[0][:1, :0], *args[1:]), kwargs

        with (
            hooks.evaluating(backend.module),
            hooks.before(self.module, keep),
            hooks.rewriting(self.module, lambda _: ramp.clone()),
        ):
            logits = backend.forward(ids, layout, cache)
        return entered[0] if torch.equal(logits, ramp) else None

    def log_probs(self, final: Tensor) -> Tensor:
        """Over the whole vocabulary, from final activations `[..., width]`."""
        return nn.functional.linear(final, self.weight, self.bias).log_softmax(dim=-1)


class TiledReadout:
    """The answers' probabilities, and any side effects, from what enters a linear head."""

    def __init__(
        self, head: LinearHead, tree: AnswerTree, side_effects: SideEffects | None
    ) -> None:
        self._head, self._tree, self._side_effects = head, tree, side_effects
        if side_effects:
            # The mean logit under the natural distribution is linear in the final activation.
            self._mean_weight = side_effects.natural @ head.weight
            self._mean_bias = side_effects.natural @ head.bias

    def __call__(self, final: Tensor) -> Outputs:
        """From final activations `[input, waypoint, node, width]`."""
        weight, bias, tokens = self._head.weight, self._head.bias, self._tree.tokens
        flat = rearrange(final, "... width -> (...) width")
        if torch.backends.mkldnn.is_available() and not flat.requires_grad:
            # On AMD's processors, oneDNN multiplies up to twice as fast as torch's usual library.
            flat = flat.to_mkldnn()

        # Every logit comes from this one product, so that its rounding cancels in a probability.
        def logits(weight: Tensor, bias: Tensor) -> Tensor:
            return nn.functional.linear(flat, weight, bias).to_dense().view(*final.shape[:-1], -1)

        tiles = zip(weight.split(_TILE), bias.split(_TILE), strict=True)
        normaliser = torch.stack([logits(*tile).logsumexp(dim=-1) for tile in tiles]).logsumexp(0)
        log_probs = logits(weight[tokens], bias[tokens]) - normaliser[..., None]
        outputs = {"behavior": self._tree.probabilities(log_probs)}
        if self._side_effects:
            pattern = "input waypoint width, input width -> input waypoint"
            mean_logit = einsum(final[:, :, 0], self._mean_weight, pattern)
            mean_log_prob = mean_logit + self._mean_bias[:, None] - normaliser[..., 0]
            outputs["side_effects"] = self._side_effects(log_probs[:, :, 0], mean_log_prob)
        return outputs
