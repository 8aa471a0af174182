"""All that causal language models share: capture, the plain hook, and replay.

Batches are padded on the right. No real token of a causal model can see that padding, so the plain
pass needs no mask and no position ids, and is right for any architecture.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from manifold_steer.concepts.concept import Position
from manifold_steer.running import check
from manifold_steer.running.adapter import Adapter, Change, Item, Layer, Outputs, Readout, Replay
from manifold_steer.running.runner import capture
from manifold_steer_adapters import hooks
from manifold_steer_adapters.language import prompts
from manifold_steer_adapters.language.answers import AnswerTree, SideEffects, Tokens
from manifold_steer_adapters.language.generation import Writer
from manifold_steer_adapters.language.layout import Layout, Tails
from manifold_steer_adapters.language.replay import Prefix


class CausalLM(Adapter):
    """A backend supplies `tokenise`, `forward`, `watch`, and the modules named here."""

    module: nn.Module
    head: nn.Module | None = None  # from the final activation to logits
    context: int | None = None  # the longest prompt

    def __init__(
        self,
        module: nn.Module,
        name: str,
        tokenizer: Any,
        blocks: Sequence[nn.Module],
        embedding: Tensor,
    ) -> None:
        super().__init__(module, name, len(blocks))
        self.tokenizer, self.blocks, self.embedding = tokenizer, blocks, embedding
        self.sites = list(blocks)  # the modules whose outputs are the layers
        self.vocabulary, self.width = embedding.shape
        self._trees: dict[tuple[str, ...], AnswerTree] = {}

    @abstractmethod
    def forward(self, ids: Tensor, layout: Layout | None, past: Any) -> Tensor:
        """Logits for ids `[row, token]`. With a layout, follow it and add to `past`."""

    @abstractmethod
    def past(self, rows: int, copy_of: Any = None, first: int = 0) -> Any:
        """An empty cache of keys and values, or a shallow copy of one from block `first` up."""

    @abstractmethod
    def watch(self, writer: Writer) -> AbstractContextManager[None]:
        """Tell the writer of each forward call and each generation that the user makes."""

    def tokenise(self, texts: list[str]) -> list[list[int]]:
        """The ids that the user's own backend would make."""
        return self.tokenizer(texts, verbose=False)["input_ids"]

    def tokens(self, prompts: Any) -> list[list[int]]:
        """The token ids that a prompt, or each of a list, is run as."""
        listed = [prompts] if isinstance(prompts, str) else list(prompts)
        return [list(item.data) for item in self.encode(listed, None)]

    def encode(self, inputs: Sequence[Any], position: Position) -> list[Item]:
        def tokenise(texts: list[str]) -> list[list[int]]:
            start = self.tokenizer.bos_token  # a chat template may have written it already
            doubled = [self.tokenizer.bos_token_id] * 2
            return [
                ids[1:] if ids[:2] == doubled and not text.startswith(start * 2) else ids
                for text, ids in zip(texts, self.tokenise(texts), strict=True)
            ]

        return prompts.encode(inputs, position, tokenise, self.vocabulary, self.context)

    def spell(self, text: str) -> Tokens:
        """The tokens of text in mid-sentence, without any space that a tokenizer adds itself."""
        encode = partial(self.tokenizer.encode, add_special_tokens=False)
        before, both = self._anchor, encode(f"={text}")
        return tuple(both[len(before) :] if both[: len(before)] == before else encode(text))

    @cached_property
    def _anchor(self) -> list[int]:
        return self.tokenizer.encode("=", add_special_tokens=False)

    def is_token(self, word: str) -> bool:
        return len(self.spell(f" {word}")) == 1

    def tree(self, readout: Readout) -> AnswerTree:
        if readout.answers not in self._trees:
            tree = AnswerTree(readout.answers, self.spell)
            if (token := int(tree.tokens.max())) >= self.vocabulary:
                raise ValueError(
                    f"The tokenizer is not this model's: it spells a value with the id {token}, "
                    f"and the model has {self.vocabulary}."
                )
            self._trees[readout.answers] = tree
        return self._trees[readout.answers]

    def describe(self) -> dict[str, str]:
        first = self.tokenise(["a"])[0][0]
        facts = {
            "model": self.name,
            "dtype": str(self.embedding.dtype).removeprefix("torch."),
            "tokenizer": str(getattr(self.tokenizer, "name_or_path", "")),
            "start token": str(first) if first == self.tokenizer.bos_token_id else "none",
        }
        if not self.embedding.is_meta:
            rows = self.embedding[:64].detach().float()
            centred = rows.mean(1).abs().max() < 1e-3 * rows.std()
            facts["weights"] = "centred" if centred else "raw"
        return facts

    def cost(self, item: Item, readout: Readout | None) -> int:
        tree = self.tree(readout) if readout else None
        copies, nodes = (len(tree.leaves), len(tree.nodes)) if tree else (1, 0)
        return copies * item.size * self._token_cost + nodes * self._logit_cost

    @cached_property
    def _token_cost(self) -> int:
        return 32 * 4 * self.width  # the widest point of a block, and two blocks' keys and values

    @cached_property
    def _logit_cost(self) -> int:
        return 3 * 4 * self.vocabulary

    def comparable(self, outputs: Outputs) -> Tensor:
        """Log-probabilities, so that small ones count. `other` is only what they leave."""
        return (outputs["behavior"][..., :-1].double() + 1e-12).log()

    def rounding(self) -> AbstractContextManager[None]:
        return hooks.jittered([*self.sites, *filter(None, [self.head])])

    def intervene(
        self, layer: Layer, positions: Any, change: Change
    ) -> AbstractContextManager[None]:
        writer = Writer(positions, change, self.spell)
        return hooks.together([self.watch(writer), hooks.rewriting(self.sites[int(layer)], writer)])

    def run(
        self,
        ids: Tensor,
        picks: tuple[Tensor, Tensor] | None,
        layout: Layout | None = None,
        past: Any = None,
    ) -> Tensor:
        """Log-probabilities `[*picks' shape, vocabulary]`. The head sees only those tokens."""

        def pick(x: Tensor) -> Tensor:
            if picks is None:
                raise hooks.Stop
            return x[picks[0].to(x.device), picks[1].to(x.device)]

        def before_head(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            picked.append(True)
            return (pick(args[0]).flatten(0, -2)[None], *args[1:])

        picked: list[bool] = []
        narrowed = [self.head.register_forward_pre_hook(before_head)] if self.head else []
        with hooks.together(narrowed), hooks.evaluating(self.module), suppress(hooks.Stop):
            logits = self.forward(ids, layout, past)
            logits = logits[0] if picked else pick(logits)
            shape = torch.broadcast_shapes(*(index.shape for index in picks or ()))
            return logits.log_softmax(-1, dtype=torch.float32).reshape(*shape, -1)
        return torch.empty(0)

    def head_weights(self) -> tuple[Tensor, Tensor | None] | None:
        """The weight `[vocabulary, width]` and bias of a head that is one linear map."""
        return (self.head.weight, self.head.bias) if type(self.head) is nn.Linear else None

    def linear_head(self) -> tuple[Tensor, Tensor] | None:
        """Those, where replay gains by applying them itself: on a CPU, with no hook to honour."""
        if self.head is None or (weights := self.head_weights()) is None:
            return None
        weight, bias = weights
        hooked = any(m._forward_hooks or m._forward_pre_hooks for m in self.head.modules())
        if hooked or not weight.is_cpu or weight.dtype != torch.float32:
            return None
        return weight.detach(), weight.new_zeros(len(weight)) if bias is None else bias.detach()

    def final(self, ids: Tensor, layout: Layout, past: Any) -> Tensor | None:
        """What enters the head, `[row, token, width]`; None if the model alters what leaves it."""
        seen, probe = [], torch.linspace(-100, 100, self.vocabulary)[None, None]

        def before_head(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            seen.append(args[0])
            return (args[0][:1, :0], *args[1:])

        head = cast(nn.Module, self.head)
        with (
            hooks.evaluating(self.module),
            head.register_forward_pre_hook(before_head),
            hooks.rewriting(head, lambda _: probe.clone()),
        ):
            logits = self.forward(ids, layout, past)
        return seen[0] if torch.equal(logits, probe) else None

    def recording(
        self, layers: Sequence[Layer], rows: Tensor, columns: Tensor, into: list[Tensor]
    ) -> Any:
        """Keep only some tokens' activations at each of the layers."""
        into[:] = [torch.empty(0)] * len(layers)

        def keep(i: int) -> Callable[[Tensor], None]:
            return lambda h: into.__setitem__(
                i, h[rows.to(h.device), columns.to(h.device)].detach()
            )

        return hooks.together(
            hooks.rewriting(self.sites[int(x)], keep(i)) for i, x in enumerate(layers)
        )

    def capture(
        self, items: Sequence[Item], layers: Sequence[Layer], readout: Readout | None
    ) -> Iterator[tuple[list[int], list[Tensor], Outputs]]:
        if readout and len(self.tree(readout).nodes) > 1:
            yield from self._capture_with_tree(items, layers, readout)
            return

        @torch.no_grad()
        def work(groups: list[list[int]], run: slice) -> tuple[list[int], list[Tensor], Outputs]:
            indices = [i for group in groups[run] for i in group]
            rows = torch.tensor([row for row, group in enumerate(groups[run]) for _ in group])
            sites, ends = torch.tensor([(items[i].position, items[i].size - 1) for i in indices]).T
            activations: list[Tensor] = []
            with self.recording(layers, rows, sites, activations):
                ids = _padded([items[group[0]].data for group in groups[run]])
                log_probs = self.run(ids, (rows[:, None], ends[:, None]) if readout else None)
            outputs = self.tree(readout).outputs(log_probs) if readout else {}
            return indices, activations, outputs

        for alike in prompts.passes(items):
            reads = max(map(len, alike)) if readout else 0
            each = self.cost(items[alike[0][0]], None) + reads * self._logit_cost
            for _, batch in self.batches(len(alike), lambda _: each, partial(work, alike)):  # noqa: B023
                yield batch

    def _capture_with_tree(
        self, items: Sequence[Item], layers: Sequence[Layer], readout: Readout
    ) -> Iterator[tuple[list[int], list[Tensor], Outputs]]:
        """Answers of several tokens follow each prompt as one masked tree, if that is exact."""
        order, tree = sorted(range(len(items)), key=lambda i: -items[i].size), self.tree(readout)
        exact: bool | None = None

        @torch.no_grad()
        def work(run: slice) -> tuple[list[int], list[Tensor], Outputs]:
            nonlocal exact
            batch, activations = [items[i] for i in order[run]], [torch.empty(0)]
            tails, rows = Tails(batch, tree), torch.arange(len(batch))

            def masked() -> Outputs:
                with self.recording(layers, rows, tails.sites, activations):
                    log_probs = self.run(
                        tails.ids, (rows[:, None], tails.read), tails.layout, self.past(len(batch))
                    )
                return tree.outputs(log_probs[:, None])

            outputs = None if exact is False else check.attempt(masked)
            if outputs and exact is None:
                exact = check.agrees(
                    self, batch, layers[0], readout, activations[0][:, None], outputs
                )
            if not (outputs and exact):
                exact = False
                activations, _ = capture(self, batch, layers)
                parts = [
                    self.hook([item], layers[0], readout, h[None, None])
                    for item, h in zip(batch, activations[0], strict=True)
                ]
                outputs = {"behavior": torch.cat([part["behavior"] for part in parts])}
            return order[run], activations, {"behavior": outputs["behavior"][:, 0]}

        def cost(i: int) -> int:
            return self.cost(items[order[i]], None) + len(tree.nodes) * (
                self._token_cost + self._logit_cost
            )

        for _, result in self.batches(len(order), cost, work):
            yield result

    def hook(
        self, items: Sequence[Item], layer: Layer, readout: Readout, replacements: Tensor
    ) -> Outputs:
        # One row for each input, replacement and longest prefix of an answer.
        tree, (inputs, k) = self.tree(readout), replacements.shape[:2]
        leaves = [tree.nodes[leaf] for leaf in tree.leaves]
        ids = _padded([item.data + leaf for item in items for leaf in leaves])
        ids = ids.unflatten(0, (inputs, 1, -1)).expand(-1, k, -1, -1).flatten(0, 2)
        rows = torch.arange(len(ids)).view(inputs, k, len(leaves))
        sites, ends = torch.tensor([(item.position, item.size - 1) for item in items]).T[
            ..., None, None
        ]

        def write(h: Tensor) -> Tensor:
            return h.index_put(
                (rows.to(h.device), sites.to(h.device)), replacements[:, :, None].to(h)
            )

        through = tree.sees[tree.leaves].long().argmax(0)  # [node]: a leaf that passes it
        with hooks.rewriting(self.sites[int(layer)], write):
            log_probs = self.run(ids, (rows[..., through], ends + tree.depths))
        if not readout.side_effects:
            return tree.outputs(log_probs)
        last = torch.arange(inputs), ends.flatten()
        natural = self.run(_padded([item.data for item in items]), last)
        return tree.outputs(log_probs, SideEffects(tree, natural))

    def replay(self, items: Sequence[Item], layer: Layer, readout: Readout) -> Replay:
        prefix = Prefix(self, items, int(layer), readout)
        length, nodes = prefix.tail.shape[1], len(prefix.tree.nodes)
        cost = length * self._token_cost + nodes * self._logit_cost // (3 if prefix.head else 1)
        # Attention among the copies is all masked out, yet grows with their square.
        return Replay(prefix.tail[:, 0], prefix, cost, most=max(1, 384 // length))


def _padded(rows: Sequence[Sequence[int]]) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
