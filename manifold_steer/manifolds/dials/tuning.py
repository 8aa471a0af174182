"""Adjusting a dial's offsets, for the likelihood of each text at its own value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.concept import Concept
from manifold_steer.manifolds.binding import Binding
from manifold_steer.manifolds.dials.fitting import calibrate, centred_centroids, knots_of
from manifold_steer.manifolds.dials.offsets import adding
from manifold_steer.manifolds.dials.sizing import Sizing, checked_fluency
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.progress import progress
from manifold_steer.running import scope
from manifold_steer.running.adapter import Item
from manifold_steer.running.batches import in_batches

TUNED_FLUENCY = 1.25

_BATCH_SIZE = 24
_FEWEST_STEPS = 20
_LEARNING_RATE = 0.02  # Adam's first step, in units of a layer's spread along one axis
_SHARED_SPEEDUP = 3  # The shared offset has furthest to go, and must get there first.
_FIRST_TOTAL_STRENGTH = 4.0  # summed over the layers
_TOPICAL_SHARE = 0.5  # of the shared offset
_VALIDATION_SHARE = 0.1
_MAX_VALIDATION_TEXTS = 100
_MOST_SAMPLES = 128  # at each value, to check its level


@dataclass(frozen=True)
class _Texts:
    items: list[Item]
    knots: Tensor  # [text]

    def part(self, rows: Tensor) -> "_Texts":
        return _Texts([self.items[row] for row in rows], self.knots[rows])


def tune_dial(
    binding: Binding,
    concept: object,
    *,
    steps: int | None,
    fluency: float | None,
    seed: int,
) -> Manifold:
    """`tune` for a manifold of texts."""
    manifold, adapter = binding.manifold, binding.adapter
    assert manifold.dial is not None
    if concept is not None and not (isinstance(concept, Concept) and concept.kind == "texts"):
        raise ValueError("A manifold of texts is tuned on a concept of texts, or on its own.")
    if not adapter.gradients:
        raise ValueError(f"Tuning needs gradients, and {adapter.name} gives none here.")
    fluency = checked_fluency(TUNED_FLUENCY if fluency is None else fluency)
    examples = concept.examples if isinstance(concept, Concept) else manifold.dial.examples
    texts = _Texts(
        adapter.language().encode_texts([text for text, _ in examples]),
        knots_of(examples, manifold),
    )
    generator = torch.Generator().manual_seed(seed)
    shuffled = torch.randperm(len(examples), generator=generator)
    aside = min(_MAX_VALIDATION_TEXTS, max(1, round(_VALIDATION_SHARE * len(examples))))
    validation, training = texts.part(shuffled[:aside]), texts.part(shuffled[aside:])
    if steps is None:
        steps = max(_FEWEST_STEPS, len(training.items) // _BATCH_SIZE)
    steps = limits.count("steps", steps, 1)

    with scope.fresh():
        shared, before, after = _descend(binding, training, steps, generator)
        losses = [_loss(binding, validation, shared + offsets) for offsets in (before, after)]
    sizing = Sizing(adapter, binding.parts, manifold.dial.chat, seed)
    better = after if losses[1] < losses[0] else before
    if manifold.dial.topical:
        better = better + _TOPICAL_SHARE * shared
    sharpened = sizing.sharpened(better.double(), _units(manifold).double(), fluency)
    offsets = calibrate(manifold, sizing, sharpened, fluency=fluency, most_samples=_MOST_SAMPLES)
    return replace(
        manifold,
        dial=replace(manifold.dial, offsets=offsets, fluency=fluency),
        tuning={"steps": steps, "error_before": losses[0], "error_after": losses[1]},
    )


def _descend(
    binding: Binding, texts: _Texts, steps: int, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """A shared offset `[width]`, and each value's `[knot, width]` before and after the descent.

    The shared one takes up what all of the texts have in common, such as their subject. Only a
    topical dial writes any of it, so another does not drag a text towards that subject.
    """
    manifold, language = binding.manifold, binding.adapter.language()
    start = centred_centroids(manifold).float() * _FIRST_TOTAL_STRENGTH / len(binding.parts)
    modes = _smooth_modes(manifold).float()
    units = _units(manifold)
    changes = torch.zeros(modes.shape[1], len(units), requires_grad=True)
    shared = torch.zeros(len(units), requires_grad=True)
    optimiser = torch.optim.Adam(
        [
            {"params": [changes], "lr": _LEARNING_RATE},
            {"params": [shared], "lr": _SHARED_SPEEDUP * _LEARNING_RATE},
        ],
        betas=(0.8, 0.99),
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.05, total_iters=steps)

    def add_gradients(batch: _Texts, rows: slice) -> None:
        offsets = start + units * (modes @ changes + shared)
        edits = adding(binding.parts, offsets[batch.knots[rows]])
        loss = -language.log_likelihoods(batch.items[rows], edits).sum()
        loss.backward(inputs=[changes, shared])

    batches = _batches(texts, generator)
    with progress(steps, "tuning") as bar, torch.enable_grad():
        for _ in range(steps):
            batch = next(batches)
            cost = language.cost(max(item.size for item in batch.items), gradients=True)
            work = partial(add_gradients, batch)
            list(in_batches(binding.adapter, len(batch.items), work, cost=cost))
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            bar.update()
    tuned = (start + units * (modes @ changes)).detach()
    if not tuned.isfinite().all():
        raise ValueError("Tuning met NaN or infinite gradients. Try the model in float32.")
    return (units * shared).detach(), start, tuned


def _units(manifold: Manifold) -> Tensor:
    """`[width]`: the spread of each layer's activations along one axis."""
    spreads = [
        (x.variances.sum() / len(x.mean)).sqrt().expand(len(x.mean)) for x in manifold.subspaces
    ]
    return torch.cat(spreads).float()


def _smooth_modes(manifold: Manifold) -> Tensor:
    """Ways `[knot, mode]` in which the offsets may change. They sum to zero over the values.

    Slow variation along the concept weighs most, so that neighbouring values learn together.
    """
    places = manifold.space.domain.embed(manifold.spline.knots / manifold.spline.scale)
    squared = torch.cdist(places, places).square()
    kernel = torch.exp(-squared / squared.mean())
    centred = kernel - kernel.mean(dim=0) - kernel.mean(dim=1, keepdim=True) + kernel.mean()
    variances, modes = torch.linalg.eigh(centred)
    weights = (variances / variances[-1]).clamp_min(0).sqrt()
    return (modes * weights * len(places) ** 0.5)[:, weights > 0.1]


def _batches(texts: _Texts, generator: torch.Generator) -> Iterator[_Texts]:
    """Endless batches in random order, each of about one length so that little is padding."""
    sizes = torch.tensor([item.size for item in texts.items])
    while True:
        jittered = sizes + 3 * torch.rand(len(sizes), generator=generator)
        batches: Sequence[Tensor] = jittered.argsort().split(_BATCH_SIZE)
        for index in torch.randperm(len(batches), generator=generator):
            yield texts.part(batches[index])


@torch.no_grad()
def _loss(binding: Binding, texts: _Texts, offsets: Tensor) -> float:
    """The mean loss for each token, with each text at its own value's offset."""
    edits = adding(binding.parts, offsets[texts.knots])
    total = binding.adapter.language().log_likelihoods(texts.items, edits).sum()
    return -float(total) / max(1, sum(item.size - item.start for item in texts.items))
