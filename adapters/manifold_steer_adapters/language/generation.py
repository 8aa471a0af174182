"""Which tokens to write at, through the many forward calls of a generation."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from manifold_steer.running.adapter import Change
from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.answers import Tokens
from manifold_steer_adapters.language.prompts import MARK

# These feed the prompt in pieces, or with guesses after it, so its end cannot be told.
_UNSUPPORTED = ("assistant_model", "prompt_lookup_num_tokens", "prefill_chunk_size")


class Writer:
    """A hook on the site. The backend tells it of each call before the site is reached.

    A call holds a new prompt, unless it is a later step of `generate`, or its cache ends where the
    last call did. Then the same tokens of the first call's prompt are meant.
    """

    def __init__(self, positions: Any, change: Change, spell: Callable[[str], Tokens]) -> None:
        self.change, self.words, self.indices = change, [], []
        self.onward = isinstance(positions, str) and positions in ("generated", "all")
        self.everywhere = self.onward and positions == "all"
        if isinstance(positions, str) and (word := MARK.fullmatch(positions)):
            self.word, self.words = word[1], [spell(f" {word[1]}"), spell(word[1])]
        elif isinstance(positions, str) and not self.onward:
            raise ValueError(
                f'positions is an index, a list of them, "generated", "all" or a word such as '
                f'"[[May]]", not {positions!r}.'
            )
        elif self.onward or positions is None:
            self.indices = [-1]
        else:
            self.indices = list(
                map(operator.index, positions if isinstance(positions, Sequence) else [positions])
            )
            if not self.indices:
                raise ValueError("positions is empty, so nothing would be steered.")
        self.ids: Tensor | None = None
        self.real: Tensor | None = None  # [row, token]: False at padding
        self.cached = 0
        self._generating = False
        self._mask: Tensor | None = None  # as given to `generate`, which may pass on another form
        self._chosen: Tensor | None = None  # [row, token], over the prompt
        self._seen = 0  # tokens, cached ones included, when the last call ended
        self._repeats = 1  # beams and samples repeat each prompt in neighbouring rows

    def generating(self, owner: Any) -> AbstractContextManager[None]:
        """Watch `owner.generate`."""
        inner = owner.generate

        @wraps(inner)
        def generate(*args: Any, **kwargs: Any) -> Any:
            config = kwargs.get("generation_config") or getattr(owner, "generation_config", None)

            def setting(name: str) -> Any:
                return kwargs.get(name, getattr(config, name, None))

            if used := [name for name in _UNSUPPORTED if setting(name) is not None]:
                raise ValueError(f"Steering does not work with {used[0]}.")
            outer, self._generating, self._chosen = self._generating, True, None
            self._mask = kwargs.get("attention_mask")
            self._repeats = max(setting("num_beams") or 1, setting("num_return_sequences") or 1)
            try:
                return inner(*args, **kwargs)
            finally:
                self._generating, self._chosen, self._mask, self._repeats = outer, None, None, 1

        return hooks.patched(owner, "generate", generate)

    def __call__(self, h: Tensor) -> Tensor | None:
        batch, length = h.shape[:2]
        continues, self._seen = self.cached == self._seen, self.cached + length
        if self._chosen is None or not (self._generating or continues):
            self._chosen, start = self._choose(batch, length), 0
        elif length > self._chosen.shape[1] and not self.cached:
            start = 0
        elif self.onward:
            start = self._chosen.shape[1]
        else:
            return None
        chosen = torch.full((batch, length), self.onward)
        if start == 0:
            chosen[:, : self._chosen.shape[1]] = self._chosen
        rows, columns = chosen.to(h.device).nonzero().T
        new = self.change(h[rows, columns], rows // self._repeats, batch // self._repeats)
        return h.index_put((rows, columns), new)

    def _choose(self, batch: int, length: int) -> Tensor:
        """Positions count a row's real tokens, cached ones included."""
        real = self._mask if self.real is None else self.real
        real = torch.ones(1, self.cached + length) if real is None else real.cpu()
        real = real.bool().repeat_interleave(batch // len(real), dim=0)
        if self._generating and not real[:, -1].all():
            raise ValueError(
                "This batch is padded on the right, so generate would continue the padding and "
                "not the steered prompt. Pad on the left, or pass prompts of one length."
            )
        chosen = real.clone() if self.everywhere else torch.zeros_like(real)
        for row in range(batch):
            slots = real[row].nonzero()[:, 0]
            for index in self.indices:
                if not -len(slots) <= index < len(slots) or slots[index] < real.shape[1] - length:
                    raise ValueError(
                        f"Row {row} has {len(slots)} tokens, and none to run at {index}."
                    )
                chosen[row, slots[index]] = True
            if self.words:
                chosen[row, self._find(row) - length] = True
        return chosen[:, -length:]

    def _find(self, row: int) -> int:
        """The last token of the word's last use."""
        ids = () if self.ids is None else tuple(self.ids[row].tolist())
        for end in range(len(ids), 0, -1):
            if any(ids[max(0, end - len(word)) : end] == word for word in self.words):
                return end - 1
        raise ValueError(f"The word {self.word!r} is not in row {row} of the prompt.")
