"""What differs between the libraries that run a causal language model."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.generation import Writer
from manifold_steer_adapters.language.layout import Layout

Picks = tuple[Tensor, Tensor]
"""Some tokens of a pass: their rows and their slots, which broadcast to one shape."""


class Backend(ABC):
    """One library's way to run a model. `CausalLM` builds all else on this.

    Attributes:
        module: the torch module that holds the weights.
        blocks: its blocks.
        layers: the modules whose outputs are the blocks' outputs, which are often the same.
        embedding: the weight `[vocabulary, width]` of its token embedding.
        head: the module from the final activation to the logits.
        context: the longest prompt.
        takes_layouts: whether `forward` may be given a layout.
        takes_continuations: whether its cache may be a `Continuation`.
        row_axis: the axis of a block's own output that holds the rows.
        generates_with_padding: whether `generate` takes a batch that is padded on the left.
    """

    module: nn.Module
    name: str
    tokenizer: Any
    blocks: Sequence[nn.Module]
    layers: Sequence[hooks.Place]
    embedding: Tensor
    head: nn.Module | None
    context: int | None
    takes_layouts = True
    takes_continuations = True
    row_axis = 0
    generates_with_padding = True

    @abstractmethod
    def forward(self, ids: Tensor, layout: Layout | None, cache: Any) -> Tensor:
        """Logits for ids `[row, token]`.

        With a layout, follow it and add to the cache. With a `Continuation` as the cache, the ids
        are its next slots.
        """

    @abstractmethod
    def new_cache(self, rows: int) -> Any:
        """An empty cache of keys and values."""

    @abstractmethod
    def copy_cache(self, cache: Any, first_block: int) -> Any:
        """A shallow copy that can be added to, of the blocks from this one up."""

    @abstractmethod
    def watch(self, writer: Writer) -> AbstractContextManager[None]:
        """Tell the writer of each forward call and each generation that the user makes."""

    @abstractmethod
    def generate(self, ids: Tensor, mask: Tensor, options: Mapping[str, Any]) -> Tensor:
        """Prompts `[row, token]`, and after them what the library's own `generate` adds."""

    def end_tokens(self, options: Mapping[str, Any]) -> set[int]:
        """The ids that end a generation which has these options."""
        settings = getattr(self.module, "generation_config", None)
        usual = getattr(settings, "eos_token_id", None)
        ends = options.get("eos_token_id", self.tokenizer.eos_token_id if usual is None else usual)
        return (
            set() if ends is None else set(torch.as_tensor(ends, device="cpu").flatten().tolist())
        )

    def tokenise(self, texts: list[str]) -> list[list[int]]:
        """The ids that this library would make."""
        return self.tokenizer(texts, verbose=False)["input_ids"]

    def describe(self) -> dict[str, str]:
        """Settings of its own that change what a pass computes."""
        return {}

    def regime(self, length: int) -> Hashable:
        """Texts whose lengths differ in this would change each other's results in one batch."""
        return None

    def float32_kernels(self) -> AbstractContextManager[None]:
        """See `Adapter.float32_kernels`."""
        return nullcontext()

    def has_gradients(self) -> bool:
        """Whether every part of the model passes a gradient back."""
        return True

    def watched_layers(self) -> Sequence[hooks.Place]:
        """The layers, with a slot for each of those that `watch` tells of."""
        return self.layers

    def head_weights(self) -> tuple[Tensor, Tensor | None] | None:
        """The weight `[vocabulary, width]` and bias of a head that is one linear map."""
        return (self.head.weight, self.head.bias) if type(self.head) is nn.Linear else None

    def log_probs(
        self, ids: Tensor, picks: Picks, layout: Layout | None = None, cache: Any = None
    ) -> Tensor:
        """`[*picks' shape, vocabulary]`, in float32. The head sees only the picked tokens."""
        rows, slots = picks
        was_narrowed = False

        def pick(x: Tensor) -> Tensor:
            own_tokens = x[:, -ids.shape[1] :]  # a model may put tokens of its own first
            return own_tokens[rows.to(x.device), slots.to(x.device)]

        def narrow(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            nonlocal was_narrowed
            was_narrowed = True
            return (rearrange(pick(args[0]), "... width -> 1 (...) width"), *args[1:]), kwargs

        narrowing = [hooks.before(self.head, narrow)] if self.head else []
        with hooks.evaluating(self.module), hooks.together(narrowing):
            logits = self.forward(ids, layout, cache)
        logits = logits if was_narrowed else pick(logits)
        shape = torch.broadcast_shapes(rows.shape, slots.shape)
        return logits.log_softmax(dim=-1, dtype=torch.float32).reshape(*shape, -1)

    def run_blocks(self, ids: Tensor, layout: Layout | None = None, cache: Any = None) -> None:
        """A pass for its hooks and its cache alone. It ends before the head, or at `hooks.Stop`."""

        def stop(args: Any, kwargs: Any) -> None:
            raise hooks.Stop

        stopping = [hooks.before(self.head, stop)] if self.head else []
        with hooks.evaluating(self.module), hooks.together(stopping), suppress(hooks.Stop):
            self.forward(ids, layout, cache)
