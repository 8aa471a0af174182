"""Writing and scoring text on NDIF. Each call is one request."""

import io
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from manifold_steer.running.adapter import Item
from manifold_steer.running.edits import edit_tokens
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.language import Drift, Tokens
from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.prompts import selection
from manifold_steer_adapters.language.writing import CausalLanguage
from manifold_steer_adapters.remote import jobs

if TYPE_CHECKING:
    from manifold_steer_adapters.remote.client import Remote

# Each of these changes how many steps a generation takes, or how many rows each step has.
_LOCAL_ONLY = ("num_beams", "stop_strings", "stopping_criteria", "max_time", "use_cache")


class RemoteLanguage(CausalLanguage):
    """Tokenises here, and runs the local class's work on the server."""

    adapter: "Remote"

    def generate(
        self,
        prompts: Sequence[Item],
        intervention: Intervention,
        options: Mapping[str, Any],
        seed: int,
    ) -> list[Tokens]:
        """The model's own process samples, and no seed reaches it."""
        if refused := [name for name in _LOCAL_ONLY if name in options]:
            raise ValueError(f"A remote generation takes no {refused[0]}.")
        self._check_room(prompts, options["max_new_tokens"])
        ends = {"eos_token_id": sorted(self.backend.end_tokens(options))}
        return self.adapter.send(_generate, list(prompts), intervention, {**options, **ends})

    def log_likelihoods(self, items: Sequence[Item], intervention: Intervention) -> Tensor:
        return self.adapter.send(_log_likelihoods, list(items), intervention)

    def drift(self, items: Sequence[Item], interventions: Sequence[Intervention]) -> Drift:
        return Drift(*self.adapter.send(_drift, list(items), list(interventions)))


def _generate(
    model: Any,
    plan: jobs.Plan,
    prompts: list[Item],
    intervention: Intervention,
    options: dict[str, Any],
) -> list[Tokens]:
    # Every redrawing of a progress bar would reach the client as a line of its log.
    with redirect_stderr(io.StringIO()):
        return _Traced(jobs.relayed(model, plan)).generate(prompts, intervention, options, seed=0)


def _log_likelihoods(
    model: Any, plan: jobs.Plan, items: list[Item], intervention: Intervention
) -> Tensor:
    with torch.no_grad():
        return CausalLanguage(jobs.relayed(model, plan)).log_likelihoods(items, intervention)


def _drift(
    model: Any, plan: jobs.Plan, items: list[Item], interventions: list[Intervention]
) -> tuple[Tensor, Tensor]:
    with torch.no_grad():
        drift = CausalLanguage(jobs.relayed(model, plan)).drift(items, interventions)
    return drift.divergence, drift.surprise


class _Traced(CausalLanguage):
    """On the server: each batch is one trace of the model's own `generate`."""

    pads = False

    def _generate_batch(
        self, prompts: Sequence[Item], intervention: Intervention, options: Mapping[str, Any]
    ) -> Tensor:
        relay: Any = self.backend.module
        model, length, steps = relay.model, prompts[0].size, options["max_new_tokens"]
        ids = torch.tensor([prompt.data for prompt in prompts])
        in_order = sorted(intervention, key=lambda write: int(write[0].layer))

        def write(step: int) -> None:
            places = torch.arange(length) if step == 0 else torch.tensor([length + step - 1])
            for site, edit in in_order:
                chosen = selection(site.positions, prompts).mask(places.expand(len(prompts), -1))
                if chosen.any():
                    block = model.get(relay.plan.blocks[int(site.layer)])
                    output = block.output
                    new = edit_tokens(hooks.hidden(output)[:, None], edit, chosen[:, None])
                    block.output = hooks.with_hidden(output, new[:, 0])

        # A trace cannot end before the steps that it waits for. So the end token is one that
        # never comes, and the caller cuts each text at its real one.
        settings = {**options, "eos_token_id": self.adapter.vocabulary, "pad_token_id": 0}
        results = []
        with model.generate(
            input_ids=ids, attention_mask=torch.ones_like(ids), **settings
        ) as tracer:
            for step in tracer.iter[:steps]:
                write(step)
            results.append(tracer.result)
        return results[0][:, length:]
