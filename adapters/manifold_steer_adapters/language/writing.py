"""Writing and scoring text with a causal language model, whichever library runs it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from manifold_steer.concepts.texts import Chat, Text
from manifold_steer.progress import progress
from manifold_steer.running import scope
from manifold_steer.running.adapter import Item
from manifold_steer.running.batches import in_batches
from manifold_steer.running.intervention import Intervention, surrounding
from manifold_steer.running.language import Drift, Language, SentenceEncoder, Tokens
from manifold_steer_adapters import hooks
from manifold_steer_adapters.language import passes
from manifold_steer_adapters.language.sentences import encode_sentences
from manifold_steer_adapters.language.sites import writing

if TYPE_CHECKING:
    from manifold_steer_adapters.language.causal import CausalLM

T = TypeVar("T")

_FLOAT_BYTES = 4


class CausalLanguage(Language):
    pads = True
    """Whether prompts of different lengths may share a batch, where the backend allows it."""

    def __init__(self, adapter: "CausalLM") -> None:
        self.adapter = adapter
        self.backend = adapter.backend
        self.tokenizer = adapter.tokenizer

    @property
    def has_chat_template(self) -> bool:
        return bool(getattr(self.tokenizer, "chat_template", None))

    def encode_texts(self, texts: Sequence[Text]) -> list[Item]:
        strings = iter(self._ids([text for text in texts if isinstance(text, str)]))
        items = []
        for text in texts:
            # The first token's activation is huge, and says nothing of the text.
            ids, start = (next(strings), 1) if isinstance(text, str) else self._chat_ids(text)
            # A text's level shows well within the context, so the rest is left out.
            ids = ids[: self.backend.context]
            if start >= len(ids) > 1:
                raise ValueError(
                    f"The chat {text!r:.60} has no reply within the {self.backend.context} tokens "
                    "that the model takes."
                )
            items.append(Item(ids, len(ids), start=start))
        return items

    def encode_prompts(self, prompts: Sequence[Text]) -> list[Item]:
        return self.adapter.encode(prompts, ())

    def _ids(self, texts: list[str]) -> list[Tokens]:
        return self.adapter.prompts.ids(texts)

    def _chat_ids(self, chat: Chat) -> tuple[Tokens, int]:
        """The tokens up to the end of the last message, and the index of that message's first."""
        *earlier, last = chat
        if not earlier:
            return self._ids([last["content"]])[0], 1
        if self.has_chat_template:
            prompts = self.adapter.prompts
            before = prompts.plain_ids(prompts.rendered(earlier))
            return before + prompts.plain_ids(last["content"]), len(before)
        (before,) = self._ids(["\n".join(message["content"] for message in earlier)])
        return before + self.adapter.prompts.spell(f" {last['content']}"), len(before)

    def decode(self, prompt: Item, continuation: Tokens) -> str:
        # Some tokenizers drop a leading space, so the end of the prompt is decoded too.
        decode = partial(
            self.tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        tail = list(prompt.data[-4:])
        return decode([*tail, *continuation]).removeprefix(decode(tail))

    def generate(
        self,
        prompts: Sequence[Item],
        intervention: Intervention,
        options: Mapping[str, Any],
        seed: int,
    ) -> list[Tokens]:
        self._check_room(prompts, options["max_new_tokens"])
        intervention = surrounding(self.adapter.module, len(prompts)) + intervention
        ends = self.backend.end_tokens(options)
        continuations: list[Tokens] = [()] * len(prompts)

        def work(rows: list[int]) -> list[list[int]]:
            chosen = [prompts[row] for row in rows]
            return self._generate_batch(chosen, intervention.part(rows), options).tolist()

        def cost(size: int) -> int:
            keys_and_values = 2 * self.adapter.depth * self.adapter.width
            tokens = size + options["max_new_tokens"]
            floats = tokens * keys_and_values + 4 * self.adapter.vocabulary
            return _FLOAT_BYTES * floats * (options.get("num_beams") or 1)

        pads = self.pads and self.backend.generates_with_padding
        batches = self._batches(prompts, work, cost, pads=pads)
        with scope.fresh(), torch.random.fork_rng(), progress(len(prompts), "generating") as bar:
            torch.manual_seed(seed)
            for rows, written in batches:
                for row, tokens in zip(rows, written, strict=True):
                    length = next((i for i, x in enumerate(tokens) if x in ends), len(tokens))
                    continuations[row] = tuple(tokens[:length])
                bar.update(len(rows))
        return continuations

    def _check_room(self, prompts: Sequence[Item], new_tokens: int) -> None:
        longest, context = max(prompt.size for prompt in prompts), self.backend.context
        if context and longest + new_tokens > context:
            raise ValueError(
                f"A prompt of {longest} tokens and {new_tokens} new ones do not fit in the "
                f"{context} that the model takes. Lower max_new_tokens."
            )

    def _generate_batch(
        self, prompts: Sequence[Item], intervention: Intervention, options: Mapping[str, Any]
    ) -> Tensor:
        """The new tokens `[row, token]`."""
        ids = passes.padded([prompt.data[::-1] for prompt in prompts]).flip(1)
        sizes = torch.tensor([prompt.size for prompt in prompts])
        mask = (torch.arange(ids.shape[1]).flip(0) < sizes[:, None]).long()
        steering = self.adapter.intervene(intervention) if intervention else nullcontext()
        with torch.no_grad(), hooks.evaluating(self.backend.module), steering:
            return self.backend.generate(ids, mask, options)[:, ids.shape[1] :]

    def log_likelihoods(self, items: Sequence[Item], intervention: Intervention) -> Tensor:
        def work(rows: list[int]) -> Tensor:
            chosen = [items[row] for row in rows]
            log_probs, text_of_token, tokens = self._log_probs(chosen, intervention.part(rows))
            each = log_probs.gather(1, tokens[:, None].to(log_probs.device))[:, 0].cpu()
            return torch.zeros(len(rows)).index_add(0, text_of_token, each)

        totals = torch.zeros(len(items))
        scored = [row for row, item in enumerate(items) if item.start < item.size]
        for rows, sums in self._batches(items, work, self.cost, among=scored):
            totals = totals.index_copy(0, torch.tensor(rows), sums)
        return totals

    def drift(self, items: Sequence[Item], interventions: Sequence[Intervention]) -> Drift:
        def work(rows: list[int]) -> Tensor:
            chosen = [items[row] for row in rows]
            with torch.no_grad():
                unsteered = self._log_probs(chosen, Intervention())[0].clamp_min(-1e4)
            natural = (unsteered.exp() * unsteered).sum()
            sums = []
            for intervention in interventions:
                steered = self._log_probs(chosen, intervention)[0].clamp_min(-1e4)
                probabilities = steered.exp()
                crossed = (probabilities * unsteered).sum()
                sums.append(torch.stack([(probabilities * steered).sum(), natural]) - crossed)
            return torch.stack(sums).cpu().double()

        totals = torch.stack([sums for _, sums in self._batches(items, work, self.cost)]).sum(dim=0)
        means = totals / sum(item.size - item.start for item in items)
        return Drift(divergence=means[:, 0], surprise=means[:, 1])

    def _log_probs(
        self, items: Sequence[Item], intervention: Intervention
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For each scored token: the prediction of it `[token, vocabulary]`, its text, its id."""
        ids = passes.padded([item.data for item in items])
        places = torch.arange(ids.shape[1]).expand(len(items), -1)
        starts, stops = torch.tensor([(item.start, item.size) for item in items]).T
        rows, slots = ((places >= starts[:, None]) & (places < stops[:, None])).nonzero().T
        with writing(self.backend.layers, intervention, items, places[:, :-1]):
            log_probs = self.backend.log_probs(ids[:, :-1], (rows, slots - 1))
        return log_probs, rows, ids[rows, slots]

    def cost(self, size: int, *, gradients: bool = False) -> int:
        blocks_kept = self.adapter.depth if gradients else 1
        floats = 32 * self.adapter.width * blocks_kept + 2 * self.adapter.vocabulary
        return _FLOAT_BYTES * size * floats

    def _batches(
        self,
        items: Sequence[Item],
        work: Callable[[list[int]], T],
        cost: Callable[[int], int],
        *,
        pads: bool = True,
        among: Sequence[int] | None = None,
    ) -> Iterator[tuple[list[int], T]]:
        """Call `work` on the items' indices, longest first, in batches that fit in memory."""
        order = sorted(range(len(items)) if among is None else among, key=lambda x: -items[x].size)
        if pads:
            groups = [order]
        else:
            groups = [list(rows) for _, rows in groupby(order, key=lambda x: items[x].size)]
        for rows in groups:
            batches = in_batches(
                self.adapter,
                len(rows),
                lambda part, rows=rows: work(rows[part]),  # type: ignore[misc]
                cost=lambda first, rows=rows: cost(items[rows[first]].size),  # type: ignore[misc]
            )
            for part, result in batches:
                yield rows[part], result

    def sentence_encoder(self) -> SentenceEncoder:
        return encode_sentences
