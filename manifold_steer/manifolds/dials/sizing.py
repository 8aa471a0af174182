"""How strongly to write each value: within a budget of fluency, and no further than real texts."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.manifolds.dials.offsets import adding
from manifold_steer.manifolds.dials.prompts import fit_prompts
from manifold_steer.manifolds.dials.reader import Reader
from manifold_steer.manifolds.part import Part
from manifold_steer.running import scope
from manifold_steer.running.adapter import Adapter, Item
from manifold_steer.running.batches import in_batches
from manifold_steer.running.capturing import capture
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.language import SAMPLING, followed_by

_SAMPLE_TOKENS = 20
_CONTEXTS = 16  # unsteered samples on which the cost in fluency is measured
_MAX_ROUNDS = 6
_SHARPENING_ROUNDS = 2
_TOLERANCE = 0.1  # of the budget's logarithm
_FIRST_TOTAL_STRENGTH = 6.0  # summed over the layers, which is about right for most concepts

# Looping text has a low perplexity, so the divergence is bounded too, at this many budgets.
_DIVERGENCE_ALLOWANCE = 1.3

# The reader and the offsets come from the same activations, so steered text reads as further out
# than an outside judge finds it: by about this factor, for sentiment on GPT-2.
_FLATTERY = 1.5

# As shares of the strength that would spend the whole budget.
_WEAKEST = 0.2
_STRONGEST_IN_THE_MIDDLE = 0.5


def checked_fluency(fluency: float) -> float:
    if not isinstance(fluency, int | float) or not 1 < fluency < math.inf:
        raise ValueError(
            f"fluency is the ratio of steered to unsteered perplexity to stay within, such as 1.3. "
            f"It must be above 1, and is {fluency!r}."
        )
    return float(fluency)


class Sizing:
    """Sizes offsets `[row, width]` for some layers of a model, on text that the model writes."""

    def __init__(self, adapter: Adapter, parts: Sequence[Part], chat: bool, seed: int = 0) -> None:
        self.adapter = adapter
        self.language = adapter.language()
        self.parts = parts
        self.seed = seed
        self.prompts = self.language.encode_prompts(fit_prompts(chat))

    def within_budget(self, offsets: Tensor, fluency: float, *, is_near: bool = False) -> Tensor:
        """Each offset, scaled until it raises perplexity by the ratio `fluency`.

        The cost is taken over the whole vocabulary at each token of the same unsteered samples.
        That is far less noisy than the perplexity of a few steered ones. `is_near` says that the
        offsets have been sized before, which saves a round.
        """
        parts = [part for part in self.parts if offsets[:, part.columns].any()]
        first = 1.0 if is_near else _FIRST_TOTAL_STRENGTH / max(1, len(parts))
        strengths = torch.full((len(offsets),), first, dtype=offsets.dtype)
        unsettled = offsets.any(dim=1).nonzero()[:, 0]
        for _ in range(_MAX_ROUNDS):
            if not len(unsettled):
                break
            trials = [adding(parts, strengths[row] * offsets[row, None]) for row in unsettled]
            with scope.fresh(), torch.no_grad():
                drift = self.language.drift(self._contexts, trials)
            cost = torch.maximum(drift.surprise, drift.divergence / _DIVERGENCE_ALLOWANCE)
            spent = cost.nan_to_num(math.inf).to(strengths) / math.log(fluency)
            # The cost grows about as the square of the strength.
            strengths[unsettled] *= spent.clamp(1 / 16, 64).rsqrt()
            unsettled = unsettled[(spent - 1).abs() > _TOLERANCE]
        return strengths[:, None] * offsets

    def sharpened(self, offsets: Tensor, units: Tensor, fluency: float) -> Tensor:
        """Offsets within the budget that do not make the model less sure of its next token.

        A rise in entropy spends the budget and says nothing of the concept. So each round takes
        the shortest step that would undo it, with lengths measured in `units`, `[width]`.
        """
        offsets = self.within_budget(offsets, fluency)
        for _ in range(_SHARPENING_ROUNDS):
            steps = torch.stack([self._undoing_entropy(offset, units) for offset in offsets])
            offsets = self.within_budget(offsets + steps, fluency, is_near=True)
        return offsets

    def _undoing_entropy(self, offset: Tensor, units: Tensor) -> Tensor:
        offset = offset.clone().requires_grad_()
        contexts = self._contexts
        tokens = torch.tensor([item.size - item.start for item in contexts])

        def share_of_rise(rows: slice) -> tuple[Tensor, Tensor]:
            drift = self.language.drift(contexts[rows], [adding(self.parts, offset[None])])
            rise = (drift.surprise - drift.divergence)[0] * tokens[rows].sum() / tokens.sum()
            return rise.detach(), torch.autograd.grad(rise, offset)[0]

        cost = self.language.cost(max(item.size for item in contexts), gradients=True)
        with scope.fresh(), torch.enable_grad():
            batches = list(in_batches(self.adapter, len(contexts), share_of_rise, cost=cost))
        rise = torch.stack([rise for _, (rise, _) in batches]).sum()
        gradient = torch.stack([gradient for _, (_, gradient) in batches]).sum(dim=0)
        direction = units.square() * gradient
        return (-rise.clamp_min(0) * direction / (direction @ gradient)).nan_to_num(0, 0, 0)

    def calibrated(
        self, offsets: Tensor, places: Tensor, reader: Reader, *, fluency: float, samples: int
    ) -> Tensor:
        """Each value's offset, scaled so that its samples read as that value's real texts do.

        Args:
            offsets: `[knot, width]`.
            places: `[knot, column]`, the values in a flat space.
            reader: reads a text's place.
            fluency: the budget, which no value passes.
            samples: how many texts to write at each value.
        """
        ceilings = _ceilings(places)
        strongest = self.within_budget(offsets, fluency) * ceilings[:, None]
        unsteered = torch.zeros_like(strongest[:1])
        rows = torch.cat([strongest, unsteered, unsteered]).repeat_interleave(samples, dim=0)
        readings = self._readings(rows, reader)
        readings = rearrange(readings, "(row sample) column -> row sample column", sample=samples)

        origin = readings[-2:].mean(dim=(0, 1))
        achieved = readings[:-2].mean(dim=1) - origin
        wanted = _FLATTERY * reader.real - origin
        shares = (wanted * achieved).sum(dim=1) / achieved.square().sum(dim=1).clamp_min(1e-30)
        shares = shares.clamp(_WEAKEST, 1)[:, None]
        sized = strongest * shares

        # A model leans one way by itself, and a middle value's own offset may not push against
        # that. So an inner value also borrows from the outer ones, as far as its budget allows.
        is_inner = ceilings < 0.999
        if is_inner.any():
            for_one_unit = torch.linalg.pinv(achieved[~is_inner]) @ strongest[~is_inner]
            missing = (wanted - shares * achieved)[is_inner]
            corrected = sized[is_inner] + missing @ for_one_unit
            allowed = self.within_budget(corrected, fluency, is_near=True).norm(dim=1)
            allowed *= ceilings[is_inner]
            sized[is_inner] = corrected * (allowed / corrected.norm(dim=1)).clamp(max=1)[:, None]
        return sized

    def _readings(self, offsets: Tensor, reader: Reader) -> Tensor:
        """Write one sample with each offset, and read it unsteered: `[row, column]`."""
        texts = self._samples(len(offsets), adding(self.parts, offsets))
        with scope.fresh():
            activations, _ = capture(self.adapter, texts, [part.site for part in self.parts])
        return reader(torch.cat(activations, dim=1).float())

    @cached_property
    def _contexts(self) -> list[Item]:
        return self._samples(_CONTEXTS, Intervention())

    def _samples(self, count: int, intervention: Intervention) -> list[Item]:
        prompts = [self.prompts[row % len(self.prompts)] for row in range(count)]
        options = SAMPLING | {"max_new_tokens": _SAMPLE_TOKENS}
        with scope.fresh():
            continuations = self.language.generate(prompts, intervention, options, self.seed)
        # A sample that ends at once still has its prompt's last token to be read.
        return [
            followed_by(prompt, tokens or prompt.data[-1:])
            for prompt, tokens in zip(prompts, continuations, strict=True)
        ]


def _ceilings(places: Tensor) -> Tensor:
    """The share `[knot]` of the full strength that each value may have.

    Inner values get less, so that where the budget holds the ends back, the levels stay distinct.
    """
    centre = (places.amin(dim=0) + places.amax(dim=0)) / 2
    reach = ((places - centre) / (places.amax(dim=0) - centre)).abs().amax(dim=1)
    return reach.pow(0.25).clamp(_STRONGEST_IN_THE_MIDDLE, 1)
