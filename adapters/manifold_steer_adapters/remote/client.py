"""Language models on NDIF. The client tokenises and fits, and every pass runs on the server.

Time in the queue outweighs time on the model, so a whole capture or comparison is one request.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch

from manifold_steer import limits
from manifold_steer.running.adapter import Captured, Item, Prepare
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.language import Language
from manifold_steer.running.readout import Outputs, Readout, joined
from manifold_steer.running.runner import Engine, Runner
from manifold_steer.running.site import Site
from manifold_steer_adapters.language import huggingface
from manifold_steer_adapters.language.causal import CausalLM
from manifold_steer_adapters.remote import jobs
from manifold_steer_adapters.remote.request import ModelRefused, request
from manifold_steer_adapters.remote.writing import RemoteLanguage

_FLOAT_BYTES = 4


class RemoteRunner(Runner):
    """Sends the edits at low rank. The server's own `Runner` batches, replays and checks them."""

    adapter: "Remote"

    @property
    def engine(self) -> Engine:
        return "hook" if self._failures else "replay"

    @property
    def hook_reason(self) -> str:
        return next(iter(self._failures), "")

    def run_all(self, interventions: Sequence[Intervention], drop: Sequence[str]) -> list[Outputs]:
        self.adapter.tree(self.readout)  # bad answers are refused here, before any queue
        waypoint_bytes = _FLOAT_BYTES * len(self.items) * (len(self.readout.labels) + 2)
        returned = waypoint_bytes * sum(x.waypoints for x in interventions)
        limits.result_size(returned)
        sent = sum(edit.points.nbytes for x in interventions for edit in x.edits)
        requests = math.ceil((sent + returned) / self.adapter.request_bytes)

        parts: list[list[Outputs]] = [[] for _ in interventions]
        for turn in range(requests):
            shares = {}
            for index, intervention in enumerate(interventions):
                # An index copies the waypoints, where a slice would send all of their storage.
                waypoints = torch.arange(intervention.waypoints).tensor_split(requests)[turn]
                if len(waypoints):
                    shares[index] = intervention.part(waypoints=waypoints)
            if shares:
                job = self.items, self.sites, self.readout, list(shares.values()), drop
                results, reason = self.adapter.send(jobs.run_all, *job)
                if reason:
                    self._failures.setdefault(reason, [])
                for index, outputs in zip(shares, results, strict=True):
                    parts[index].append(outputs)
        return [joined(own, dim=1) for own in parts]


class Remote(CausalLM):
    """An nnsight model whose weights are on the server. Here it has only its config and tokenizer.

    Args:
        model: the nnsight model.
        tokenizer, layers: as `ms.wrap` takes them.
        memory: bytes of working memory for one batch, on the server.
        request_bytes: work whose activations, waypoints and results pass this size is split.
    """

    gradients = False  # the sandbox passes copies of activations, which cuts the graph
    runner_class = RemoteRunner

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        layers: str | None = None,
        memory: int = 2**28,
        request_bytes: int = 2**28,
    ) -> None:
        skeleton = model._module
        local = huggingface.adapt(skeleton, tokenizer=tokenizer, layers=layers)
        if local is None or local.backend.head is None or not getattr(model, "repo_id", None):
            raise ValueError("remote=True takes a language model from the Hugging Face Hub.")
        super().__init__(local.backend)
        self.module, self.model, self.name = None, model, model.repo_id
        self.request_bytes = limits.count("request_bytes", request_bytes, 1)
        paths = {module: path for path, module in skeleton.named_modules()}
        self._plan = jobs.Plan(
            embedding=paths[skeleton.get_input_embeddings()],
            blocks=tuple(paths[block] for block in local.backend.blocks),
            head=paths[local.backend.head],
            memory=limits.count("memory", memory, 1),
        )

    def describe(self) -> dict[str, str]:
        """The server chooses the dtype, and serves a checkpoint's weights as they are."""
        return super().describe() | {"dtype": "remote", "weights": "raw"}

    def language(self) -> Language:
        return RemoteLanguage(self)

    def replays(self) -> Mapping[str, Prepare]:
        return {}

    def capture(
        self,
        items: Sequence[Item],
        sites: Sequence[Site],
        readout: Readout | None,
        intervention: Intervention,
    ) -> Iterator[Captured]:
        outputs_width = self.tree(readout).size + 1 if readout else 0
        item_bytes = _FLOAT_BYTES * (len(sites) * self.width + outputs_width)
        step = max(1, self.request_bytes // item_bytes)
        for start in range(0, len(items), step):
            rows = list(range(start, min(start + step, len(items))))
            chosen = [items[row] for row in rows]
            activations, outputs = self.send(jobs.capture, chosen, list(sites), readout)
            yield Captured(rows, activations, outputs)

    def run(self, items: Sequence[Item], intervention: Intervention, readout: Readout) -> Outputs:
        return self.send(jobs.run, items, intervention, readout)

    def intervene(self, intervention: Intervention) -> AbstractContextManager[None]:
        blocks = self._plan.blocks[0].rpartition(".")[0]
        raise RuntimeError(
            "ms.steering cannot reach a remote model's passes. Write in your own trace instead:\n"
            "    with model.generate(prompt, remote=True) as tracer:\n"
            f"        h = model.{blocks}[{intervention.sites[0].layer}].output\n"
            "        h[:, -1] = manifold.write(h[:, -1], to=...)\n"
            "        ids = tracer.result.save()"
        )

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
