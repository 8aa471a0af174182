"""The one abstraction: all that the core knows about a model. See docs/adapters.md."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from manifold_steer.concepts.concept import Position

if TYPE_CHECKING:
    from manifold_steer.running.runner import Sweeper

T = TypeVar("T")
Layer = int | str

Outputs = dict[str, Tensor]
"""What a readout returns, each with the same leading axes, `[input]` or `[input, k]`.

- "behavior" `[..., output]`, required: what the behavior manifold is fitted to.
- "outputs" and "quantiles": what the user wants to see, such as frames or forecasts.
- "coordinates" `[..., axis]`: the concept as estimated from the output alone.
- any other key `[...]`: a measure that `compare` averages into a column of that name.
"""

Change = Callable[[Tensor, Tensor, int], Tensor]
"""From activations `[n, width]`, the batch row of each `[n]` and the batch's size, to new ones."""


class Item(NamedTuple):
    """An input as the model takes it."""

    data: Any
    position: int | None  # the token that is the site; None for all of them
    size: int  # its length, by which batches are formed


@dataclass(frozen=True)
class Readout:
    """What to read from the model's output."""

    answers: tuple[str, ...]
    about: Mapping[str, Any] = field(default_factory=dict)
    side_effects: bool = False


@dataclass(frozen=True)
class Replay:
    """A batch of inputs, held ready to run on from a site."""

    activations: Tensor  # [input, width], unsteered
    run: Callable[[Tensor], Outputs]  # from replacements [input, k, width]; differentiable
    cost: int  # bytes of working memory for one replacement of one input
    most: int = 2**30  # the largest k worth running at once


class Adapter(ABC):
    """Runs one backend's model. Activations cross this boundary flat, as `[..., width]`."""

    gradients = True
    """Whether gradients flow through `hook` and `replay`."""

    baselines: tuple[str, ...] = ("linear", "polyline", "norm-matched", "paper-linear", "shuffled")
    """The rows that `compare` sets beside the manifold by default."""

    effort = (21, 50, 16)
    """`compare`'s default pairs, waypoints and inputs."""

    token_width: int | None = None
    """The width of one token, where the site is a whole sequence of them, flattened."""

    def __init__(self, module: nn.Module | None, name: str, depth: int) -> None:
        self.module = module  # None when the weights are elsewhere
        self.name, self.depth = name, depth
        self.memory = _default_memory(module)  # bytes of working memory for one batch

    @property
    def named_sites(self) -> tuple[str, ...]:
        """Sites other than the blocks' outputs, such as "embed"."""
        return ()

    def layer(self, layer: Layer) -> Layer:
        """Check a layer, and count a negative one from the end."""
        if layer in self.named_sites:
            return layer
        if isinstance(layer, str | float) or not -self.depth <= operator.index(layer) < self.depth:
            known = [f"0 to {self.depth - 1}"] * bool(self.depth) + list(
                map(repr, self.named_sites)
            )
            raise ValueError(f"{self.name} has no layer {layer!r}. It has {', '.join(known)}.")
        return operator.index(layer) % self.depth

    def checked_layers(self, layers: Sequence[Layer]) -> list[Layer]:
        """As `layer`, for a list of them. None comes twice."""
        if isinstance(layers, int | str) or not (listed := list(map(self.layer, layers))):
            raise ValueError(f"layers is a list such as [0, -1], not {layers!r}.")
        return list(dict.fromkeys(listed))

    def describe(self) -> dict[str, str]:
        """Facts that a manifold records. "weights" must match wherever it is used."""
        return {"model": self.name}

    def suited(self, facts: Mapping[str, str], example: Item) -> "Adapter":
        """This model, set up as for a manifold that recorded these facts and this example."""
        return self

    def pooling(self) -> "Adapter":
        """This model, such that `capture` gives one token's width for each input."""
        return self

    def is_token(self, word: str) -> bool:
        return True

    @abstractmethod
    def encode(self, inputs: Sequence[Any], position: Position) -> list[Item]:
        """Check the inputs and prepare them. An item's own data must be a valid input."""

    @abstractmethod
    def capture(
        self, items: Sequence[Item], layers: Sequence[Layer], readout: Readout | None
    ) -> Iterator[tuple[list[int], list[Tensor], Outputs]]:
        """By batch: the items' indices, each layer's `[input, width]`, and natural outputs."""

    @abstractmethod
    def hook(
        self, items: Sequence[Item], layer: Layer, readout: Readout, replacements: Tensor
    ) -> Outputs:
        """Run the whole model for each replacement `[input, k, width]`. This defines the answer."""

    def replay(self, items: Sequence[Item], layer: Layer, readout: Readout) -> Replay | None:
        """A faster way to `hook`'s answer, if there is one. It is checked before it is trusted."""
        return None

    @abstractmethod
    def intervene(
        self, layer: Layer, positions: Any, change: Change
    ) -> AbstractContextManager[None]:
        """Apply a change while the user's own code runs the model."""

    def cost(self, item: Item, readout: Readout | None) -> int:
        """Bytes of working memory for one whole pass over an item."""
        return 2**22

    def comparable(self, outputs: Outputs) -> Tensor:
        """Outputs on a scale at which a difference of 1 is gross, for the check of replay."""
        behavior = outputs["behavior"].double()
        return behavior / behavior.square().mean().sqrt().clamp_min(1e-30)

    def rounding(self) -> AbstractContextManager[None] | None:
        """A context in which the model's activations carry one more rounding error each."""
        return None

    def sweeper(self, items: Sequence[Item], layer: Layer, readout: Readout) -> "Sweeper":
        """What runs edits on these items. A remote adapter returns one that sends them whole."""
        from manifold_steer.running.runner import Sweeper

        return Sweeper(self, items, layer, readout)

    def batches(
        self, count: int, cost: Callable[[int], int], work: Callable[[slice], T], most: int = 2**30
    ) -> Iterator[tuple[slice, T]]:
        """Work through `count` things in runs that fit in memory, shrinking after a failure.

        `cost(i)` is the bytes for each thing in a run that starts at i.
        """
        start = 0
        while start < count:
            size = max(1, min(count - start, most, self.memory // max(1, cost(start))))
            run = slice(start, start + size)
            try:
                result = work(run)
            except (torch.OutOfMemoryError, MemoryError):
                if size == 1:
                    raise
                self.memory = cost(start) * (size // 2)
                continue
            yield run, result
            start += size


def _default_memory(module: nn.Module | None) -> int:
    """On a CPU, larger batches only fall out of the cache. On a GPU, a share of what is free."""
    devices = {p.device for p in module.parameters() if p.is_cuda} if module is not None else set()
    free = [torch.cuda.mem_get_info(device)[0] // 4 for device in devices]
    return min(free, default=2**28)
