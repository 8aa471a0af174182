"""Which tokens to write at, through the forward calls that the user's own code makes."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial

import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.running.edits import Edit, edit_tokens
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.site import Positions, Selection, answer_token
from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.prompts import Prompts


@dataclass(frozen=True)
class Call:
    """What a backend saw of one forward call."""

    ids: Tensor | None = None  # [row, token], without the cached ones
    mask: Tensor | None = None  # [row, token], with them: 0 at padding
    cached: int | None = 0  # how many slots its cache holds; None if that is not known


@dataclass(frozen=True)
class _Chosen:
    """The slots of one call that some positions mean. There is at least one."""

    mask: Tensor  # [prompt, repeat, slot]
    is_all: bool


@dataclass(frozen=True)
class _Prompt:
    """A batch of prompts. Positions count each row's real tokens, cached ones included."""

    places: Tensor  # [row, slot]: each slot's place in its text, and -1 at padding
    selections: dict[Positions, Selection]
    repeats: int

    def chosen(self, start: int, length: int) -> dict[Positions, _Chosen]:
        """For each site's positions that mean any of these slots, which they are."""
        if length == 1 and start >= self._last_named:
            return self._at_later_steps
        return self._chosen(start, length)

    @cached_property
    def _last_named(self) -> int:
        """A slot after all that a position names singly. From there on, all steps are alike."""
        named = [answer_token(x) for positions in self.selections for x in positions]
        return self.places.shape[1] + max(named, default=0)

    @cached_property
    def _at_later_steps(self) -> dict[Positions, _Chosen]:
        return self._chosen(self._last_named, 1)

    def _chosen(self, start: int, length: int) -> dict[Positions, _Chosen]:
        width = self.places.shape[1]
        later = torch.arange(max(start, width), max(start + length, width), device="cpu") - width
        sizes = self.places.amax(dim=1, keepdim=True) + 1
        places = torch.cat([self.places[:, start : start + length], sizes + later], dim=1)
        pattern = "(prompt repeat) slot -> prompt repeat slot"
        masks = {
            positions: rearrange(selection.mask(places), pattern, repeat=self.repeats)
            for positions, selection in self.selections.items()
        }
        return {x: _Chosen(mask, bool(mask.all())) for x, mask in masks.items() if mask.any()}


@dataclass
class Generation:
    """One call of `generate`. What it does not say of its prompt, its first forward call does."""

    prompts: int | None = None  # beams and samples repeat each of them in neighbouring rows
    length: int | None = None
    ids: Tensor | None = None
    mask: Tensor | None = None
    is_own_step: bool = True  # False while the model runs on something else, as for guidance
    prepares_steps: bool = False  # whether the backend can tell those calls apart
    prompt: _Prompt | None = None
    seen: int = 0  # how many slots had run when the last step ended


@dataclass
class _ThreadState:
    call: Call = field(default_factory=Call)
    generation: Generation | None = None
    chosen: dict[Positions, _Chosen] = field(default_factory=dict)  # in the current call
    prompts_by_end: dict[tuple[int, int], _Prompt] = field(default_factory=dict)  # rows, slots
    last_end: int = 0


class Writer:
    """Makes an intervention's edits in the user's calls. The backend announces each of those.

    Inside `generate`, every step belongs to the prompt that it was given. Outside it, a call holds
    a new prompt, unless it adds one token to a cache that an earlier call of this block has filled.
    """

    def __init__(self, intervention: Intervention, prompts: Prompts) -> None:
        self._intervention, self._prompts = intervention, prompts
        self._positions = {site.positions for site in intervention.sites}
        refuse_marks(intervention)
        self.first_layer = min(int(site.layer) for site in intervention.sites)
        self._local = threading.local()

    @property
    def _state(self) -> _ThreadState:
        """Several threads may start inside one block, each with a generation of its own."""
        if not hasattr(self._local, "state"):
            self._local.state = _ThreadState()
        return self._local.state

    @property
    def generation(self) -> Generation | None:
        return self._state.generation

    def hooks(self, layers: Sequence[hooks.Place]) -> AbstractContextManager[None]:
        """Hooks on the modules whose outputs are the layers."""
        contexts = [hooks.uncompiled()]
        for layer in {int(site.layer) for site in self._intervention.sites}:
            edits = [(site.positions, x) for site, x in self._intervention if site.layer == layer]
            contexts.append(hooks.rewriting(layers[layer], partial(self._write, layer, edits)))
        return hooks.together(contexts)

    def announce(self, call: Call) -> None:
        """Say what the forward call that is beginning was given."""
        self._state.call = call

    @contextmanager
    def generating(self, generation: Generation) -> Iterator[None]:
        """Mark a call of `generate`. One made in the middle of another continues that one."""
        state, outer = self._state, self._state.generation
        state.generation = outer if outer and outer.prompt else generation
        try:
            yield
        finally:
            state.generation = outer

    def _write(
        self, layer: int, edits: Sequence[tuple[Positions, Edit]], activations: Tensor
    ) -> Tensor | None:
        state = self._state
        if layer == self.first_layer:
            call, state.call = state.call, Call()
            rows, length = activations.shape[:2]
            if state.generation:
                state.chosen = self._in_generation(state.generation, call, rows, length)
            else:
                state.chosen = self._in_plain_call(call, rows, length)
        new = None
        for positions, edit in edits:
            if chosen := state.chosen.get(positions):
                tokens = activations.reshape(*chosen.mask.shape, -1) if new is None else new
                new = edit(tokens) if chosen.is_all else edit_tokens(tokens, edit, chosen.mask)
        return None if new is None else new.reshape(activations.shape).contiguous()

    def _in_generation(
        self, generation: Generation, call: Call, rows: int, length: int
    ) -> dict[Positions, _Chosen]:
        if not generation.is_own_step:
            return {}
        if generation.prompt is None:
            start = call.cached or 0
            generation.prompt = self._generations_prompt(generation, call, rows, start, length)
        else:  # a call may also hold the whole text again, more of the prompt, or guesses
            start = generation.seen if call.cached is None else call.cached
        generation.seen = start + length
        return generation.prompt.chosen(start, length)

    def _generations_prompt(
        self, generation: Generation, call: Call, rows: int, cached: int, length: int
    ) -> _Prompt:
        is_known = generation.length is not None and generation.length > cached
        width = generation.length if is_known and generation.length else cached + length
        mask = call.mask if generation.mask is None else generation.mask
        real = _real_tokens(mask, rows, width)
        if not real[:, -1].all():
            raise ValueError(
                "This batch is padded on the right, so generate would continue the padding and "
                "not the steered prompt. Pad on the left, or pass prompts of one length."
            )
        ids = generation.ids if is_known else call.ids
        return self._prompt(real, ids, cached, repeats=rows // (generation.prompts or rows))

    def _in_plain_call(self, call: Call, rows: int, length: int) -> dict[Positions, _Chosen]:
        state, cached = self._state, call.cached
        if cached is None:
            cached = state.last_end if length == 1 else 0
        prompt = state.prompts_by_end.get((rows, cached)) if length == 1 else None
        if prompt is None:
            real = _real_tokens(call.mask, rows, cached + length)
            prompt = self._prompt(real, call.ids, cached, repeats=1)
        state.last_end = cached + length
        state.prompts_by_end[rows, state.last_end] = prompt
        return prompt.chosen(cached, length)

    def _prompt(self, real: Tensor, ids: Tensor | None, cached: int, repeats: int) -> _Prompt:
        """`real` is `[row, slot]`, and `ids` are those of its last slots."""
        places = torch.where(real, real.cumsum(dim=1) - 1, -1)
        sizes, in_cache = real.sum(dim=1).tolist(), real[:, :cached].sum(dim=1, keepdim=True)
        selections = {}
        for positions in self._positions:
            selection = Selection.of(positions, sizes, self._words(positions, ids, places))
            if (selection.indices < in_cache).any():
                raise ValueError(
                    f"The token at {list(positions)} is in the cache, so it is not run again."
                )
            selections[positions] = selection
        return _Prompt(places, selections, repeats)

    def _words(
        self, positions: Positions, ids: Tensor | None, places: Tensor
    ) -> list[dict[str, int]] | None:
        if ids is None or not any(str(position).startswith("[[") for position in positions):
            return None
        ids = ids.cpu().repeat_interleave(len(places) // len(ids), dim=0)[:, -places.shape[1] :]
        found = []
        for row, (row_ids, row_places) in enumerate(
            zip(ids, places[:, -ids.shape[1] :], strict=True)
        ):
            is_real = row_places >= 0
            words = self._prompts.find_words(row_ids[is_real].tolist(), positions, row)
            found.append({word: int(row_places[is_real][index]) for word, index in words.items()})
        return found


def refuse_marks(intervention: Intervention) -> None:
    """Marks are in a prompt's text, which the user's own calls never show us."""
    if any("marked" in site.positions for site in intervention.sites):
        raise ValueError(
            'Here the prompt comes as tokens, so "marked" cannot find its word. '
            'Name it: positions="[[May]]".'
        )


def _real_tokens(mask: Tensor | None, rows: int, width: int) -> Tensor:
    """`[row, slot]` on the CPU: False at padding."""
    real = torch.ones(rows, width, dtype=torch.bool, device="cpu")
    if mask is not None:
        mask = mask.cpu().bool().repeat_interleave(rows // len(mask), dim=0)[:, :width]
        real[:, : mask.shape[1]] = mask
    return real
