"""Prompts as token ids, and the tokens that words in them become."""

import operator
import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, TypeGuard

from manifold_steer.concepts.texts import Chat, is_message
from manifold_steer.running.adapter import Item
from manifold_steer.running.site import WORD, Positions, Selection

Tokens = tuple[int, ...]

# A call turns off any padding or truncation that the user's last call left on. Before tokenizers
# 0.23, that raises "Already borrowed" if another thread is encoding.
_tokenising = threading.Lock()


@dataclass
class Prompts:
    """Turns a language model's inputs into items.

    Attributes:
        tokenise: gives the ids that the user's own backend would make of some texts.
        vocabulary, context: the model's number of tokens, and its longest prompt.
    """

    tokenizer: Any
    tokenise: Callable[[list[str]], list[list[int]]]
    vocabulary: int
    context: int | None

    def encode(self, inputs: Sequence[Any], positions: Positions) -> list[Item]:
        """Each input is text, a chat or token ids."""
        is_marked = "marked" in positions
        prompts = [self.rendered(x) if is_chat(x) else x for x in inputs]
        if is_marked:
            _check_marks(prompts)

        def unmarked(text: str) -> str:
            return WORD.sub(r"\1", text) if is_marked else text

        tokenised = iter(self.ids([unmarked(x) for x in inputs if isinstance(x, str)]))
        given = iter(self._unpadded([_as_ids(x) for x in prompts if not isinstance(x, str)]))
        items = []
        for index, prompt in enumerate(prompts):
            is_templated = is_chat(inputs[index])
            if is_templated:  # A template writes its own special tokens.
                ids = self.plain_ids(unmarked(prompt))
            else:
                ids = next(tokenised if isinstance(prompt, str) else given)
            self._check(prompt, ids, index)
            words = self.find_words(ids, positions, index)
            if is_marked:
                words["marked"] = self._marked_token(prompt, ids, is_templated)
            items.append(Item(ids, len(ids), words))
        selection(positions, items)  # refuses a position that some prompt does not have
        return items

    def rendered(self, chat: Chat) -> str:
        """A chat as text that ends where the model goes on: in a new reply, or in an open one."""
        if not getattr(self.tokenizer, "chat_template", None):
            raise ValueError(
                "This model's tokenizer has no chat template, so its prompts are texts to continue."
            )
        is_open = chat[-1]["role"] == "assistant"
        return self.tokenizer.apply_chat_template(
            list(chat),
            tokenize=False,
            add_generation_prompt=not is_open,
            continue_final_message=is_open,
        )

    def ids(self, texts: list[str]) -> list[Tokens]:
        """As `tokenise`, but with one start token where a chat template has written it already."""
        if not texts:
            return []
        start_text, doubled = self.tokenizer.bos_token, [self.tokenizer.bos_token_id] * 2
        with _tokenising:
            rows = self.tokenise(texts)
        return [
            tuple(ids[1:] if ids[:2] == doubled and not text.startswith(start_text * 2) else ids)
            for text, ids in zip(texts, rows, strict=True)
        ]

    def spell(self, text: str) -> Tokens:
        """The tokens of text in mid-sentence, without any space that a tokenizer adds itself."""
        both, before = self.plain_ids(f"={text}"), self._equals_sign
        return both[len(before) :] if both[: len(before)] == before else self.plain_ids(text)

    def text(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    def find_words(self, ids: Sequence[int], positions: Positions, row: int) -> dict[str, int]:
        """For each position such as "[[May]]", the last token of that whole word's last use."""
        found = {}
        for position in positions:
            if isinstance(position, str) and (word := WORD.fullmatch(position)):
                found[position] = self._last_use(ids, word[1].strip(), row)
        return found

    def _last_use(self, ids: Sequence[int], word: str, row: int) -> int:
        text, pattern = self.text(ids), re.escape(word)
        # Scripts with no capitals, such as Chinese, often put no space between words either.
        if word.upper() != word.lower() or word.isdigit():
            pattern = rf"(?<!\w){pattern}(?!\w)"
        uses = list(re.finditer(pattern, text))
        if not uses:
            raise ValueError(f"The word {word!r} is not in prompt {row}, {text!r:.80}.")
        head = text[: uses[-1].end()]
        return bisect_left(
            range(len(ids)), True, key=lambda last: self.text(ids[: last + 1]).startswith(head)
        )

    def _marked_token(self, prompt: str, ids: Tokens, is_templated: bool) -> int:
        (mark,) = WORD.finditer(prompt)
        up_to_word = prompt[: mark.start()] + mark[1]
        if is_templated:
            head = self.plain_ids(up_to_word)
        else:
            (head,) = self.ids([up_to_word])
            head = head[: len(head) - self._closing_tokens]
        last = min(len(head), len(ids)) - 1
        while last and ids[:last] != head[:last]:  # the word has merged with what follows it
            last -= 1
        return last

    def _check(self, prompt: Any, ids: Tokens, index: int) -> None:
        if not ids or (isinstance(prompt, str) and not prompt):
            raise ValueError(f"The prompt {prompt!r} (input {index}) is empty.")
        if self.context and len(ids) > self.context:
            raise ValueError(
                f"The prompt {prompt!r:.60} has {len(ids)} tokens, and the model takes "
                f"{self.context}."
            )
        if min(ids) < 0 or max(ids) >= self.vocabulary:
            raise ValueError(
                f"The prompt {prompt!r:.60} has ids outside 0 to {self.vocabulary - 1}."
            )

    def _unpadded(self, rows: list[Tokens]) -> list[Tokens]:
        """Rows of one length may come from a tokenizer that padded them, on either side."""
        if len({len(row) for row in rows}) != 1:
            return rows
        (sample,) = self.ids(["a"])
        # Where a tokenizer has no pad token, its users pad with the end token.
        for pad in dict.fromkeys([self.tokenizer.pad_token_id, self.tokenizer.eos_token_id]):
            has_other_use = pad in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id)
            for _side in ("left", "right"):
                rows = _without_leading(rows, pad, has_other_use, is_added=sample[0] == pad)
                rows, sample = [row[::-1] for row in rows], sample[::-1]
        return rows

    def plain_ids(self, text: str) -> Tokens:
        """The ids of a text, with no special token added."""
        with _tokenising:
            return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    @cached_property
    def _closing_tokens(self) -> int:
        """How many special tokens the tokenizer puts after a text, such as BERT's [SEP]."""
        (sample,), own = self.ids(["a"]), self.plain_ids("a")
        return sample[::-1].index(own[-1]) if own[-1] in sample else 0

    @cached_property
    def _equals_sign(self) -> Tokens:
        return self.plain_ids("=")


def is_chat(prompt: Any) -> TypeGuard[Chat]:
    """Whether a prompt is a list of messages."""
    return isinstance(prompt, list | tuple) and bool(prompt) and all(map(is_message, prompt))


def selection(positions: Positions, items: Sequence[Item]) -> Selection:
    """The tokens of these prompts that some positions mean."""
    return Selection.of(positions, [x.size for x in items], [x.words for x in items])


def real_ids(encoding: Mapping[str, Any]) -> list[Tokens]:
    """The rows of a tokenizer's output, without what its mask leaves out."""
    ids, mask = encoding["input_ids"], encoding.get("attention_mask")
    ids = _as_list(ids)
    if ids and isinstance(ids[0], int):  # a single text was tokenised
        ids, mask = [ids], None if mask is None else [mask]
    rows = [_as_ids(row) for row in ids]
    if mask is None:
        return rows
    return [
        tuple(token for token, is_real in zip(row, _as_list(flags), strict=True) if is_real)
        for row, flags in zip(rows, mask, strict=True)
    ]


def _without_leading(
    rows: list[Tokens], pad: int | None, has_other_use: bool, is_added: bool
) -> list[Tokens]:
    """One such token stays if the tokenizer adds it, or if the user has put it on each row."""
    runs = [len(list(takewhile(lambda token: token == pad, row))) for row in rows]
    kept = 1 if is_added or (has_other_use and min(runs) == 1) else 0
    return [row[max(0, run - kept) :] for row, run in zip(rows, runs, strict=True)]


def _check_marks(inputs: Sequence[Any]) -> None:
    for prompt in inputs:
        if not isinstance(prompt, str) or len(WORD.findall(prompt)) != 1:
            raise ValueError(f"Mark one word, as in 'late [[May]] or', in {prompt!r:.80}.")


def _as_list(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _as_ids(given: Any) -> Tokens:
    try:
        row = given.squeeze(0) if getattr(given, "ndim", 1) == 2 else given
        return tuple(operator.index(token) for token in _as_list(row))
    except (TypeError, ValueError):
        raise ValueError(
            f"A language model takes text or token ids, not {given!r:.60}. A chat is a list of "
            'messages, each with a "role" and its "content" as text.'
        ) from None
