"""All that the core knows about a model. See docs/adapters.md."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from manifold_steer.concepts.texts import is_message
from manifold_steer.running.batches import default_memory
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs, Readout
from manifold_steer.running.site import Layer, Positions, Site

if TYPE_CHECKING:
    from manifold_steer.running.language import Language

Inputs = str | Tensor | Iterable[Any]
"""One input or several: texts, token ids, series, or whatever else the model takes."""


@dataclass(frozen=True, eq=False)
class Item:
    """One input, as the model takes it."""

    data: Any  # must itself be a valid input
    size: int  # its length, by which batches are formed
    words: Mapping[str, int] = field(default_factory=dict)  # the token at "marked" or "[[May]]"
    start: int = 0  # the first token that counts in a mean over the tokens


@dataclass(frozen=True)
class Captured:
    """What one batch of unsteered inputs gave."""

    rows: list[int]  # which of the items these are
    activations: list[Tensor]  # for each site, [input, width]
    outputs: Outputs  # [input, ...]; empty if there was no readout
    took_shortcut: bool = False  # if so, the core checks it against `Adapter.run`

    def part(self, is_chosen: list[bool]) -> "Captured":
        """What some of the inputs gave."""
        indices = [index for index, chosen in enumerate(is_chosen) if chosen]
        return Captured(
            [self.rows[index] for index in indices],
            [x[indices] for x in self.activations],
            {name: x[indices] for name, x in self.outputs.items()},
        )


@dataclass(frozen=True)
class Replay:
    """A batch of inputs, held ready to run on from some sites."""

    run: Callable[[Intervention], Outputs]  # gives [input, waypoint, ...], with gradients
    cost: int  # bytes of working memory for one waypoint of one input
    max_waypoints: int | None = None  # the most that are worth running at once


@dataclass(frozen=True)
class Extent:
    """How hard a batch is to replay. A check of one batch stands for all that it covers."""

    kind: Hashable  # what must be the same
    sizes: tuple[int, ...] = ()  # what may be smaller

    def covers(self, other: "Extent") -> bool:
        pairs = zip(self.sizes, other.sizes, strict=True)
        return self.kind == other.kind and all(own >= others for own, others in pairs)


Prepare = Callable[[Sequence[Item], Sequence[Site], Readout], Replay]
"""Makes a batch ready for replay. It may raise anything if this model or batch does not suit it."""


class Adapter(ABC):
    """Runs one backend's model. A subclass gives `encode`, `capture`, `run` and `intervene`.

    Attributes:
        module: the torch module that holds the weights; None if they are on another machine.
        name: of the model, for messages.
        depth: the number of blocks.
        memory: bytes of working memory for one batch.
    """

    named_layers: tuple[str, ...] = ()
    """Places other than the blocks' outputs, such as "embed". They come before the blocks."""

    feature_positions: Positions = ()
    """The tokens that `ms.features` reads by default."""

    gradients = True
    """Whether gradients flow through `run` and the replays."""

    runner_class: Callable[..., Any] | None = None
    """A subclass of `Runner`, for a model that takes its work whole and not batch by batch."""

    def __init__(self, module: nn.Module | None, name: str, depth: int) -> None:
        self.module = module
        self.name = name
        self.depth = depth
        self.memory = default_memory(module)

    @abstractmethod
    def encode(self, inputs: Sequence[Any], positions: Positions) -> list[Item]:
        """Check the inputs and prepare them. Refuse positions that they do not have."""

    @abstractmethod
    def run(self, items: Sequence[Item], intervention: Intervention, readout: Readout) -> Outputs:
        """Outputs `[input, waypoint, ...]`, from the whole model under plain hooks.

        This defines the right answer.
        """

    @abstractmethod
    def capture(
        self,
        items: Sequence[Item],
        sites: Sequence[Site],
        readout: Readout | None,
        intervention: Intervention,
    ) -> Iterator[Captured]:
        """The activations at some sites and the outputs, batch by batch and in any order.

        The intervention has one waypoint, and is empty unless the call is inside `ms.steering`.
        With no readout, the answer must be exact, and the pass may end at the last site.
        """

    @abstractmethod
    def intervene(self, intervention: Intervention) -> AbstractContextManager[None]:
        """Make some edits, of one waypoint each, while the user's own code runs the model."""

    def replays(self) -> Mapping[str, Prepare]:
        """Faster ways to `run`'s answer, by name and best first. Each is checked before use."""
        return {}

    def extent(self, items: Sequence[Item], sites: Sequence[Site]) -> Extent:
        """Of a batch that goes from longest to shortest. By default it covers only its own kind."""
        return Extent(tuple((item.size, *item.words.values()) for item in (items[0], items[-1])))

    def lengthened(self, item: Item, extra: int) -> Item | None:
        """The item made longer by this much, so that one check covers many lengths, or None."""
        return None

    def readout(self, answers: Sequence[str], about: Mapping[str, Any]) -> Readout:
        """What to read for a concept that has these answers, and these settings."""
        return Readout()

    def language(self) -> "Language":
        """How the model writes and scores text, for `generate` and for concepts of texts."""
        raise ValueError(f"{self.name} is not a language model, so it writes no text.")

    def usual_positions(self, readout: Readout) -> Positions:
        """The tokens that `fit` reads by default."""
        return ()

    def continued(self, item: Item, answer: str, positions: Positions) -> Item:
        """The input followed by an answer, with the token of each of "+1", "+2"... in `words`."""
        raise ValueError(f"{self.name} gives no answer in tokens, so it has no {positions[0]!r}.")

    def split(self, inputs: Inputs) -> list[Any]:
        """Inputs as a list. A string, a chat or one flat run of numbers is a single input."""
        if isinstance(inputs, Mapping) or hasattr(inputs, "columns"):  # its keys are no inputs
            raise ValueError(
                f"The inputs are a {type(inputs).__name__}. Pass a list, such as one column."
            )
        if isinstance(inputs, str):
            return [inputs]
        listed = list(inputs)
        if not listed:
            raise ValueError("There are no inputs.")
        if is_message(listed[0]):
            return [listed]
        if getattr(inputs, "ndim", None) == 1 and not isinstance(listed[0], str | list | Mapping):
            return [inputs]
        return [listed] if isinstance(listed[0], int | float) else listed

    def describe(self) -> dict[str, str]:
        """Facts that a manifold records. "weights" must match wherever it is used."""
        return {"model": self.name}

    def as_fitted(self, facts: Mapping[str, str], example: Item) -> "Adapter":
        """This model, set up as it was for a manifold that recorded these facts and example."""
        return self

    def for_features(self) -> "Adapter":
        """This model, set up to describe its inputs and not to predict from them."""
        return self

    def for_layer_by_layer(self) -> "Adapter":
        """This model, for a caller who replays the same items at one layer after another."""
        return self

    def text(self, item: Item) -> str | None:
        """An input as text. None for a model that does not take text."""
        return None

    def token_texts(self, item: Item) -> list[str]:
        """The text of each of an input's tokens, if `capture` can read a site `by_token`."""
        raise ValueError(f"{self.name} is not a language model, so it has no tokens to read.")

    def answer_length(self, answer: str) -> int:
        """How many tokens the model takes for a word in mid-sentence."""
        return 1

    def is_token(self, word: str) -> bool:
        return self.answer_length(word) == 1

    def cost(self, item: Item, readout: Readout | None) -> int:
        """Bytes of working memory for one whole pass over an item."""
        return 2**22

    def float32_kernels(self) -> AbstractContextManager[None]:
        """A context in which kernels that take only half precision have stand-ins, for a check."""
        return nullcontext()

    def extra_rounding(self) -> AbstractContextManager[None] | None:
        """A context in which each activation carries one more rounding error of its dtype."""
        return None

    @property
    def layers(self) -> list[Layer]:
        """Every layer, in the order in which they run."""
        return [*self.named_layers, *range(self.depth)]

    def checked_layers(self, layers: Layer | Iterable[Layer]) -> list[Layer]:
        """One layer or several as a list without repeats. Negative ones count from the end."""
        is_single = isinstance(layers, str) or not isinstance(layers, Iterable)
        listed: Any = [layers] if is_single else layers
        checked = [self._checked_layer(layer) for layer in listed]
        if not checked:
            raise ValueError("The list of layers is empty.")
        return list(dict.fromkeys(checked))

    def _checked_layer(self, layer: Any) -> Layer:
        layer = layer.item() if hasattr(layer, "item") else layer
        if layer in self.named_layers:
            return layer
        if isinstance(layer, Integral) and -self.depth <= int(layer) < self.depth:
            return int(layer) % self.depth
        known = [repr(name) for name in self.named_layers]
        if self.depth:
            known.insert(0, f"0 to {self.depth - 1}")
        raise ValueError(f"{self.name} has no layer {layer!r}. It has {', '.join(known)}.")


Model = str | os.PathLike[str] | nn.Module | Adapter | object
"""A name or folder, any backend's model or pipeline, or what `ms.wrap` gives."""
