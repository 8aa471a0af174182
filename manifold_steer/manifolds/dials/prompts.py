"""Prompts on everyday subjects, all model-written, and the form in which a model takes them.

The fit and the comparison each have their own, so a dial is never scored where it was sized.
"""

from collections.abc import Sequence

from manifold_steer.concepts.texts import Text, checked_text

_FIT_OPENINGS = (
    "The new phone is",
    "My neighbour is",
    "Our trip to the city was",
    "I think this school is",
    "She opened the door and",
    "Honestly, the book was",
    "This old car is",
    "The morning began with",
)
_FIT_QUESTIONS = (
    "What is your new phone like?",
    "Tell me about a neighbour.",
    "Describe a trip to the city.",
    "Write a few words about a school.",
    "Begin a short story.",
    "Give an opinion of a book.",
    "Describe an old car.",
    "Write about a morning.",
)
_SCORING_OPENINGS = (
    "The hotel was",
    "I thought the restaurant was",
    "My first week at the new job was",
    "The train journey felt",
    "Living in this town is",
    "When we arrived, the place was",
    "Our visit to the park was",
    "Looking back, the whole day was",
)
_SCORING_QUESTIONS = (
    "Write a line about a hotel.",
    "Give an opinion of a restaurant.",
    "Describe a first week at a new job.",
    "Describe a train journey.",
    "What is it like to live in a small town?",
    "Describe arriving somewhere new.",
    "Tell me about a visit to a park.",
    "Write a diary entry about today.",
)


def fit_prompts(chat: bool) -> list[Text]:
    """The prompts on which a dial is sized."""
    return as_prompts(_FIT_QUESTIONS if chat else _FIT_OPENINGS, chat)


def scoring_prompts(chat: bool) -> list[Text]:
    """The prompts on which `compare` scores a dial by default."""
    return as_prompts(_SCORING_QUESTIONS if chat else _SCORING_OPENINGS, chat)


def listed_prompts(prompts: Text | Sequence[Text]) -> list[Text]:
    """One prompt or several as a checked list. One chat is one prompt."""
    if isinstance(prompts, dict) or hasattr(prompts, "columns"):
        raise ValueError(f"The prompts are a {type(prompts).__name__}. Pass a list of them.")
    listed: list[object] = [prompts] if isinstance(prompts, str) else list(prompts)
    if not listed:
        raise ValueError("There are no prompts.")
    if isinstance(listed[0], dict):
        listed = [listed]
    return [checked_text(prompt, index) for index, prompt in enumerate(listed)]


def as_prompts(prompts: Sequence[Text], chat: bool) -> list[Text]:
    """With `chat`, each string becomes a user's message."""
    if not chat:
        return list(prompts)
    return [[{"role": "user", "content": x}] if isinstance(x, str) else x for x in prompts]


def last_words(text: Text) -> str:
    """A string, or a chat's last message."""
    return text if isinstance(text, str) else text[-1]["content"]


def as_judged(prompt: Text, continuation: str) -> str:
    """What a reader would judge: an opening with its continuation, or a reply alone."""
    return prompt + continuation if isinstance(prompt, str) else continuation
