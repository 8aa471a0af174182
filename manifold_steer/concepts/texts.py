"""Texts and chats as the examples of a concept, from the forms in which people have them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from manifold_steer.concepts.calendars import calendar_order, calendar_places
from manifold_steer.concepts.sampling import stratified_groups
from manifold_steer.concepts.values import Example, Value, is_numeric, plain

Chat = list[dict[str, str]]
"""Messages, each with a "role" and its "content", as chat templates take them."""

Text = str | Chat

Writer = Callable[[list[Chat]], Sequence[Any]]
"""Gives a reply to each chat. A Hugging Face text-generation pipeline is one."""

PAIR_VALUES: dict[Value, int] = {"negative": -1, "positive": 1}
"""The values of a concept of contrastive pairs, and their coordinates."""

PAIR_FIELDS = (
    ("positive", "negative"),  # repeng
    ("positive_str", "negative_str"),  # steering-vectors
    ("answer_matching_behavior", "answer_not_matching_behavior"),  # CAA
    ("chosen", "rejected"),  # preference data
)

_MOST_LEVELS = 24  # Ratings with more distinct numbers than this are continuous.


def labelled_texts(texts: Iterable[Text], labels: Iterable[Value]) -> list[Example]:
    """Each text beside its label, after checking both."""
    if isinstance(texts, str):
        raise ValueError("texts is a list of texts, not one string. For a file, use Concept.read.")
    texts, labels = list(texts), list(labels)
    if not texts or len(texts) != len(labels):
        raise ValueError(f"There are {len(texts)} texts and {len(labels)} labels.")
    examples = []
    for index, (text, label) in enumerate(zip(texts, labels, strict=True)):
        value = plain(label) if label is not None else None
        if value is None or value != value:  # Only NaN differs from itself.
            raise ValueError(f"Text {index} has no label.")
        examples.append((checked_text(text, index), value))
    return examples


def checked_text(text: object, index: int) -> Text:
    """A string as it is, or a copy of a chat that holds only roles and contents."""
    if hasattr(text, "tolist"):  # pandas keeps a chat that it read from Parquet as an array.
        text = text.tolist()
    if isinstance(text, str):
        if not text.strip():
            raise ValueError(f"Text {index} is empty.")
        return text
    if not isinstance(text, list | tuple) or not text or not all(map(is_message, text)):
        raise ValueError(
            f'A text is a string, or a list of messages with a "role" and "content". '
            f"Text {index} is {text!r:.80}."
        )
    return [{"role": message["role"], "content": message["content"]} for message in text]


def is_message(message: object) -> bool:
    if not isinstance(message, Mapping):
        return False
    return isinstance(message.get("role"), str) and isinstance(message.get("content"), str)


def text_key(text: Text) -> Hashable:
    """Something that is equal for equal texts, and can go in a set."""
    if isinstance(text, str):
        return text.strip()
    return tuple((message["role"], message["content"]) for message in text)


def implied_values(labels: Sequence[Value], categories: bool) -> list[Value] | None:
    """The values in order, for labels that come without any. None for continuous ratings."""
    distinct = list(dict.fromkeys(labels))
    if categories:
        return distinct
    if all(map(is_numeric, distinct)):
        are_levels = len(distinct) <= min(_MOST_LEVELS, max(2, len(labels) // 2))
        return sorted(distinct) if are_levels else None
    if set(distinct) == {False, True}:
        return [False, True]
    if calendar := calendar_places(distinct):
        return calendar_order(*calendar)
    if len(distinct) > 2:
        raise ValueError(
            f"The labels are words, such as {distinct[0]!r} and {distinct[1]!r}, so their order "
            'is unknown. List the `values` in order, or use domain="categories" if there is none.'
        )
    return distinct


def held_out_texts(
    held_out: float | Iterable[bool],
    labels: Sequence[Value],
    groups: Sequence[int],
    seed: int,
    continuous: bool,
) -> list[bool]:
    """Whether each text is held out, from a share or from the user's own choice."""
    if isinstance(held_out, Iterable):
        flags = list(held_out)
        if len(flags) != len(labels) or any(flag not in (True, False) for flag in flags):
            raise ValueError("held_out is a share, or True or False for each text.")
        return [bool(flag) for flag in flags]
    labels_by_group: list[set[Value]] = [set() for _ in range(max(groups) + 1)]
    for group, label in zip(groups, labels, strict=True):
        labels_by_group[group].add(label)
    chosen = stratified_groups(labels_by_group, held_out, seed, continuous)
    return [group in chosen for group in groups]


def default_bins(examples: int, axes: int) -> int:
    """Bins on each axis for continuous ratings: about 25 texts to a bin, to average out noise."""
    return max(3, min(10, round((examples / 25) ** (1 / axes))))


def pair_sides(pair: object) -> tuple[Text, Text]:
    """The positive and the negative text of one contrastive pair."""

    def field(name: str) -> Any:
        return pair.get(name) if isinstance(pair, Mapping) else getattr(pair, name, None)

    for positive, negative in PAIR_FIELDS:
        if field(positive) is not None and field(negative) is not None:
            question = field("question") or field("prompt")
            return _in_reply_to(question, field(positive)), _in_reply_to(question, field(negative))
    if isinstance(pair, list | tuple) and len(pair) == 2:
        return pair[0], pair[1]
    fields = "; ".join(" and ".join(names) for names in PAIR_FIELDS)
    raise ValueError(
        f"A pair is (positive, negative), or has the fields {fields}. This is {pair!r:.80}."
    )


def _in_reply_to(question: Text | None, answer: Text) -> Text:
    if not question:
        return answer
    if isinstance(answer, str):
        answer = [{"role": "assistant", "content": answer}]
    if answer[0]["role"] != "assistant":  # The answer already holds the whole chat.
        return answer
    if isinstance(question, str):
        question = [{"role": "user", "content": question}]
    return [*question, *answer]


def written_chats(writer: Writer, system_prompt: str, questions: Iterable[str]) -> list[Chat]:
    """Each question with the reply that it gets under a system prompt, which is then left out."""
    system = {"role": "system", "content": system_prompt}
    turns = [{"role": "user", "content": question} for question in questions]
    replies = list(writer([[system, turn] for turn in turns]))
    if len(replies) != len(turns):
        raise ValueError(
            f"The writer was given {len(turns)} chats, but gave {len(replies)} replies."
        )
    return [
        [turn, {"role": "assistant", "content": _reply_text(reply)}]
        for turn, reply in zip(turns, replies, strict=True)
    ]


def _reply_text(reply: Any) -> str:
    """Unwrap a pipeline's result, which is `[{"generated_text": the whole chat}]`."""
    if isinstance(reply, list) and reply and "generated_text" in reply[0]:
        reply = reply[0]["generated_text"]
        if isinstance(reply, list):
            reply = reply[-1]["content"]
    if not isinstance(reply, str):
        raise ValueError(f"The writer must give one string for each chat, not {reply!r:.80}.")
    return reply
