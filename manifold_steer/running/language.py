"""What a model that writes text adds to its adapter. `Adapter.language` gives one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from manifold_steer.concepts.texts import Text
from manifold_steer.running.adapter import Item
from manifold_steer.running.intervention import Intervention

Tokens = tuple[int, ...]

SAMPLING: dict[str, Any] = {"do_sample": True, "temperature": 1.0, "top_k": 50, "top_p": 0.9}
"""How text is sampled unless the user says otherwise, whatever a model's own settings are."""

SentenceEncoder = Callable[[Sequence[str]], Tensor]
"""From texts to vectors `[text, width]` of length 1."""


@dataclass(frozen=True)
class Drift:
    """How far steering moves the next token's distribution, in nats for each token.

    Attributes:
        divergence: `[intervention]`, the KL divergence of the steered from the unsteered.
        surprise: `[intervention]`, the rise in the unsteered model's expected loss when the
            steered one picks the token. Its exponential is a ratio of perplexities.
    """

    divergence: Tensor
    surprise: Tensor


class Language(ABC):
    """Writes and scores text. Only an item's tokens from `Item.start` on are ever scored."""

    @property
    @abstractmethod
    def has_chat_template(self) -> bool:
        """Whether the model can take chats."""

    @abstractmethod
    def encode_texts(self, texts: Sequence[Text]) -> list[Item]:
        """Finished texts. A string starts at its second token, and a chat at its last message."""

    @abstractmethod
    def encode_prompts(self, prompts: Sequence[Text]) -> list[Item]:
        """Texts to go on from. A chat ends where the model's reply begins."""

    @abstractmethod
    def decode(self, prompt: Item, continuation: Tokens) -> str:
        """The text that some tokens add to a prompt."""

    @abstractmethod
    def generate(
        self,
        prompts: Sequence[Item],
        intervention: Intervention,
        options: Mapping[str, Any],
        seed: int,
    ) -> list[Tokens]:
        """One continuation of each prompt, without its end token.

        The intervention has one row for each prompt, or one for all. `options` go to the model's
        own `generate`.
        """

    @abstractmethod
    def log_likelihoods(self, items: Sequence[Item], intervention: Intervention) -> Tensor:
        """`[item]`, summed over tokens. Every token is edited, and gradients reach the edits."""

    @abstractmethod
    def drift(self, items: Sequence[Item], interventions: Sequence[Intervention]) -> Drift:
        """The mean effect of each intervention, made at every token of the same texts.

        Gradients reach the edits.
        """

    @abstractmethod
    def cost(self, size: int, *, gradients: bool = False) -> int:
        """Bytes of working memory for the likelihood of one text of so many tokens."""

    @abstractmethod
    def sentence_encoder(self) -> SentenceEncoder:
        """A small model other than this one, on which the default judge is built."""


def followed_by(prompt: Item, continuation: Tokens) -> Item:
    """A prompt and its continuation as one text, of which only the continuation counts."""
    tokens = (*prompt.data, *continuation)
    return Item(tokens, size=len(tokens), start=prompt.size)
