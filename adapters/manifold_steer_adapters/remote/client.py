"""Language models on NDIF. The client tokenises and fits; every pass runs on the server.

Time in the queue outweighs time on the model, so a whole capture or sweep is one request.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.concept import Position
from manifold_steer.running.adapter import Adapter, Change, Item, Layer, Outputs, Readout
from manifold_steer.running.edits import Edit
from manifold_steer.running.runner import Sweeper, capture
from manifold_steer_adapters.language import huggingface
from manifold_steer_adapters.remote import jobs as remote_jobs
from manifold_steer_adapters.remote.request import ModelRefused, request


class Remote(Adapter):
    """An nnsight model whose weights are on the server.

    Args:
        memory: bytes of working memory for one batch, on the server.
        request_bytes: work whose activations, waypoints and results pass this size is split.
    """

    gradients = False  # the sandbox passes copies of activations, which cuts the graph

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        layers: str | None = None,
        memory: int = 2**28,
        request_bytes: int = 2**28,
    ) -> None:
        skeleton = model._module
        text = huggingface.adapt(skeleton, tokenizer=tokenizer, layers=layers)
        if text is None or text.head is None or not getattr(model, "repo_id", None):
            raise ValueError("remote=True takes a language model from the Hugging Face Hub.")
        super().__init__(None, model.repo_id, text.depth)
        self.model, self.tokenizer, self._text = model, text.tokenizer, text
        self.request_bytes = limits.count("request_bytes", request_bytes, 1)
        paths = {module: path for path, module in skeleton.named_modules()}
        self._plan = remote_jobs.Plan(
            paths[skeleton.get_input_embeddings()],
            tuple(paths[block] for block in text.blocks),
            paths[text.head],
            limits.count("memory", memory, 1),
        )

    def describe(self) -> dict[str, str]:
        """The server chooses the dtype, and serves a checkpoint's weights as they are."""
        return self._text.describe() | {"model": self.name, "dtype": "remote", "weights": "raw"}

    def is_token(self, word: str) -> bool:
        return self._text.is_token(word)

    def tokens(self, prompts: Any) -> list[list[int]]:
        """The token ids that a prompt, or each of a list, is run as."""
        return self._text.tokens(prompts)

    def encode(self, inputs: Sequence[Any], position: Position) -> list[Item]:
        return self._text.encode(inputs, position)

    def capture(
        self, items: Sequence[Item], layers: Sequence[Layer], readout: Readout | None
    ) -> Iterator[tuple[list[int], list[Tensor], Outputs]]:
        each = 4 * (len(layers) * self._text.width + (len(readout.answers) + 1 if readout else 0))
        step = max(1, self.request_bytes // each)
        for start in range(0, len(items), step):
            rows = list(range(len(items))[start : start + step])
            sent = [items[row] for row in rows], list(layers), readout and self.sendable(readout)
            activations, outputs = self.send(remote_jobs.capture, *sent)
            yield rows, activations, outputs

    def sweeper(self, items: Sequence[Item], layer: Layer, readout: Readout) -> Sweeper:
        return RemoteSweeper(self, items, layer, self.sendable(readout))

    def hook(
        self, items: Sequence[Item], layer: Layer, readout: Readout, replacements: Tensor
    ) -> Outputs:
        return self.send(remote_jobs.hook, items, layer, self.sendable(readout), replacements)

    def intervene(
        self, layer: Layer, positions: Any, change: Change
    ) -> AbstractContextManager[None]:
        blocks = self._plan.blocks[0].rpartition(".")[0]
        raise RuntimeError(
            "ms.steering cannot reach a remote model's passes. Write in your own trace instead:\n"
            "    with model.generate(prompt, remote=True) as tracer:\n"
            f"        h = model.{blocks}[{layer}].output\n"
            "        h[:, -1] = manifold.write(h[:, -1], to=...)\n"
            "        ids = tracer.result.save()"
        )

    def sendable(self, readout: Readout) -> Readout:
        """Without the user's own objects. Bad answers are refused here, before any queue."""
        self._text.tree(readout)
        return replace(readout, about={})

    def send(self, job: Callable[..., Any], *arguments: Any) -> Any:
        """A model that rejects a shortcut ends the whole request, so ask again without any."""
        try:
            return request(self.model, job, self._plan, *arguments)
        except ModelRefused:
            if not self._plan.shortcuts:
                raise
        plain = replace(self._plan, shortcuts=False)
        result = request(self.model, job, plain, *arguments)
        self._plan = plain
        return result


class RemoteSweeper(Sweeper):
    """Sends the edits at low rank. The server's own `Sweeper` batches, replays and checks them."""

    adapter: Remote

    @cached_property
    def activations(self) -> Tensor:
        return capture(self.adapter, self.items, [self.layer])[0][0]

    def run(self, edits: Sequence[Edit], drop: Sequence[str]) -> list[Outputs]:
        returned = 4 * len(self.items) * (len(self.readout.answers) + 2)  # for one waypoint
        total = returned * sum(map(len, edits))
        limits.count("The result's size in bytes", total, 0, limits.RESULT_BYTES)
        size = total + sum(edit.points.nbytes for edit in edits)
        count = min(-(-size // self.adapter.request_bytes), max(map(len, edits)))

        parts: list[list[Outputs]] = []  # [request][edit]
        for i in range(count):
            # An index copies the waypoints, where a slice would send all of their storage.
            shares = [
                e.part(slice(None), torch.arange(len(e)).tensor_split(count)[i]) for e in edits
            ]
            sent = self.items, self.layer, self.readout, shares, drop
            outputs, engine = self.adapter.send(remote_jobs.steer, *sent)
            parts.append(outputs)
            if engine != "replay":
                self.engine = engine
        return [
            {key: torch.cat([part[key] for part in own if part], dim=1) for key in own[0]}
            for own in zip(*parts, strict=True)
        ] or [{} for _ in edits]
