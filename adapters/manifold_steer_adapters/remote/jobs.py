"""What runs on the server: the Hugging Face adapter, with its replay and check, on a relay.

An ordinary key's code runs in a sandbox, away from the weights, where a torch hook never fires.
So the adapter hooks weightless stand-ins, and each forward call is one nnsight trace that passes
the real model's activations through them.
"""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from manifold_steer.running import capturing, scope
from manifold_steer.running.adapter import Item
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs, Readout
from manifold_steer.running.runner import Runner
from manifold_steer.running.site import Site
from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.causal import CausalLM
from manifold_steer_adapters.language.huggingface import HuggingFace
from manifold_steer_adapters.remote.prefix import Prefix, is_spread


@dataclass(frozen=True)
class Plan:
    """What the client knows about how to run the model."""

    embedding: str  # these three are paths of modules
    blocks: tuple[str, ...]
    head: str
    memory: int
    shortcuts: bool = True  # whether to try a cache and a 4-D mask


def capture(
    model: Any, plan: Plan, items: Sequence[Item], sites: Sequence[Site], readout: Readout | None
) -> tuple[list[Tensor], Outputs]:
    with torch.no_grad():
        return capturing.capture(relayed(model, plan), items, sites, readout)


def run(
    model: Any, plan: Plan, items: Sequence[Item], intervention: Intervention, readout: Readout
) -> Outputs:
    with torch.no_grad():
        outputs = relayed(model, plan).run(items, intervention, readout)
    return {name: x.cpu() for name, x in outputs.items()}


def run_all(
    model: Any,
    plan: Plan,
    items: Sequence[Item],
    sites: Sequence[Site],
    readout: Readout,
    interventions: Sequence[Intervention],
    drop: Sequence[str],
) -> tuple[list[Outputs], str]:
    """Each intervention's outputs, and why the hook gave them if it did."""
    # Every redrawing of a progress bar would reach the client as a line of its log.
    with torch.no_grad(), redirect_stderr(io.StringIO()):
        runner = Runner(relayed(model, plan), items, sites, readout)
        return runner.run_all(interventions, drop), runner.hook_reason


def relayed(model: Any, plan: Plan) -> CausalLM:
    adapter = CausalLM(HuggingFace(Relay(model, plan), model.tokenizer, layers="blocks"))
    adapter.memory = plan.memory
    return adapter


class Relay(nn.Module):
    """Looks like a Hugging Face model, and runs an nnsight one."""

    def __init__(self, model: Any, plan: Plan) -> None:
        super().__init__()
        self.model, self.plan, self.config = model, plan, model.config
        self.blocks = nn.ModuleList(nn.Identity() for _ in plan.blocks)
        self.head = _Head(model.get(plan.head))

        # Only an activation shows the dtype and the device that the server chose.
        embedding, seen = model.get(plan.embedding), []
        with model.trace(input_ids=torch.zeros(1, 1, dtype=torch.long)):
            seen.append(embedding.output)
        self.weight = seen[0][0].expand(embedding.weight.shape)

    def get_input_embeddings(self) -> nn.Module:
        return self

    def get_output_embeddings(self) -> nn.Module:
        return self.head

    def forward(self, **inputs: Any) -> Any:
        past = inputs.get("past_key_values")
        if past is not None and not self.plan.shortcuts:
            raise NotImplementedError("This model has refused a cache or a 4-D mask before.")
        if prefix := getattr(past, "prefix", None):
            inputs, past = prefix.before_inputs(inputs), None
        result = SimpleNamespace(logits=None, past=None, stopped=False, last_seen=None)
        callers_scope = scope.held()  # the body of a trace runs in a context of its own
        with self.model.trace(input_ids=inputs["input_ids"][:1, :1].clone()):
            # Given to the trace itself, these would be collated, which a mask by layer type fails.
            self.model.inputs = ((), inputs)
            with scope.holding_only(callers_scope):
                self._pass_through(result, prefix)
        if past is not None:  # the model filled a copy, in another process
            vars(past).update(vars(result.past))
            if result.last_seen is not None and is_spread(past, self.weight.device):
                past.prefix = Prefix(inputs, result.last_seen)
        if result.stopped:
            raise hooks.Stop
        return result

    def _pass_through(self, result: SimpleNamespace, prefix: Prefix | None) -> None:
        """Touch only the modules whose stand-ins were changed: each value crosses a socket."""
        head, final = self.head.real, None
        try:
            for standin, path in zip(self.blocks, self.plan.blocks, strict=True):
                block = self.model.get(path)
                if "forward" in vars(standin):
                    block.skip(prefix.before_tails(standin()) if prefix else standin())
                elif standin._forward_hooks:
                    output = block.output
                    result.last_seen = hooks.hidden(output)
                    block.output = prefix.on_tails(standin, output) if prefix else standin(output)
            final = head.input[:, prefix.length :] if prefix else head.input
            if (logits := self.head(final)) is not None:
                head.output = logits
        except hooks.Stop:  # the pass must end all the same, to hand over its cache
            final = head.input if final is None else final
            result.stopped, head.input = True, final[:1, :1].clone()

        output = self.model.output
        result.logits, result.past = output.logits, output.get("past_key_values")
        # What was read is sent back to the model, and then here again, so empty it first.
        output.logits = output.past_key_values = torch.empty(0)


class _Head(nn.Module):
    def __init__(self, real: Any) -> None:
        super().__init__()
        self.real = real

    def forward(self, final: Tensor) -> Tensor | None:
        self.real.input = final
        return self.real.output if self._forward_hooks else None
