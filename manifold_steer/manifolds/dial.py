"""What a manifold of texts holds beyond any other: the offsets that it writes."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from manifold_steer.concepts.values import Example, Value


@dataclass(frozen=True, eq=False)
class Dial:
    """The manifold's spline passes through these offsets as it does through the centroids.

    Attributes:
        offsets: `[knot, width]`, what is added to every token, with the layers side by side.
        fluency: the ratio of perplexities that the offsets were sized to stay within.
        chat: whether a prompt is by default a user's message, and not a text to continue.
        examples: some of the fitted texts, from which `tune` and the default judge learn.
        instructions: the words that ask for each value, where the concept has any.
        topical: whether the values are things to write about, and not ways to write.
    """

    offsets: Tensor
    fluency: float
    chat: bool
    examples: tuple[Example, ...]
    instructions: dict[Value, str]
    topical: bool

    def to_document(self) -> dict[str, Any]:
        """Its part of a saved manifold. The keys are the format."""
        return {
            "offsets": self.offsets,
            "fluency": self.fluency,
            "chat": self.chat,
            "examples": [{"input": text, "value": value} for text, value in self.examples],
            "instructions": self.instructions,
            "topical": self.topical,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "Dial":
        return cls(
            offsets=document["offsets"],
            fluency=document["fluency"],
            chat=document["chat"],
            examples=tuple((x["input"], x["value"]) for x in document["examples"]),
            instructions=document["instructions"],
            topical=document["topical"],
        )
