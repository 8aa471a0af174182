"""The share of a text that each of its tokens spells."""

from collections.abc import Callable, Sequence

_UNFINISHED = "\ufffd"  # what a tokenizer gives for some of a character's bytes
_MOST_BYTES = 4  # in one character


def token_texts(ids: Sequence[int], decode: Callable[[Sequence[int]], str]) -> list[str]:
    """Pieces that join up to the text. A character of several tokens goes to the last of them."""
    pieces = []
    # A token's leading space may depend on what comes before, so it is decoded after that.
    context, start = 0, 0
    for stop in range(1, len(ids) + 1):
        text = decode(ids[context:stop])
        may_go_on = stop < len(ids) and stop - start < 2 * _MOST_BYTES
        if text.endswith(_UNFINISHED) and may_go_on:
            pieces.append("")
            continue
        pieces.append(text[len(decode(ids[context:start])) :])
        context, start = start, stop
    return pieces
