"""Any recurrent model that comes apart into an encoder, a cell and a decoder."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from manifold_steer import limits
from manifold_steer.running.adapter import Item
from manifold_steer.running.edits import Edit
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs, Readout
from manifold_steer.running.site import Layer, Positions, Selection, Site
from manifold_steer_adapters import hooks
from manifold_steer_adapters.module import Context, Module, Run, by_waypoint, skipping_once, written
from manifold_steer_adapters.stacking import repeated, stacked


class Recurrent(Module):
    """An input is observations `[step, ...]`, or a tuple of those and actions `[step, ...]`.

    The layers are the outputs of the encoder and of the cell, and a position is a step: by default
    the last. The model's output is what it predicts after the last observation.

    Args:
        module: the whole model.
        encoder: from an observation to a latent.
        cell: called as `cell(latent, action, state)`, with no action if the inputs have none.
            The first state is None. Of a tuple, such as an LSTM's, the first item is the site.
        decoder: from that site to a prediction. If it needs a second argument, it is also given
            the observation.
        update: is called in the cell's place, and calls it, where the cell takes other arguments.
        readout: what to read from the predictions. By default they are the behavior.
        horizon: predict this many steps, each from the prediction before, as `[row, step, ...]`.
            They take any actions that follow the observations, and then the last one again.
    """

    named_layers = ("encoder", "state")
    feature_positions = ()

    def __init__(
        self,
        module: nn.Module,
        encoder: nn.Module | None = None,
        cell: nn.Module | None = None,
        decoder: Callable[..., Tensor] | None = None,
        *,
        update: Callable[..., Any] | None = None,
        readout: Readout | None = None,
        horizon: int | None = None,
        **unknown: Any,
    ) -> None:
        super().__init__(module, [], readout)
        if unknown:
            raise ValueError(f"A recurrent model takes no {', '.join(unknown)}.")
        if not callable(decoder):
            raise ValueError(f"decoder must be a module or a function, not {decoder!r:.60}.")
        if isinstance(cell, nn.RNNBase) and update is None:
            raise ValueError(
                f"A cell takes one step, as nn.GRUCell does, and nn.{type(cell).__name__} takes a "
                "whole sequence. Wrap it in a module that takes one step and returns its state."
            )
        self.encoder = _own_part(module, "encoder", encoder)
        self.cell = _own_part(module, "cell", cell)
        self.decoder = decoder
        self.update = update or self.cell
        self.horizon = None if horizon is None else limits.count("horizon", horizon, 1)
        self._decoder_takes_observation = _required_arguments(decoder) > 1

    def readout(self, answers: Sequence[str], about: Mapping[str, Any]) -> Readout:
        return self.users_readout or _Predictions()

    def steps_ahead(self, readout: Readout | None) -> int | None:
        """How many steps to predict. None is one, with no axis for it."""
        return self.horizon

    def cost(self, item: Item, readout: Readout | None) -> int:
        observation = item.data[0][0].numel()
        return 2**16 + 8 * item.size + 64 * observation * (self.steps_ahead(readout) or 1)

    def extra_rounding(self) -> Context:
        return hooks.jittered([self.encoder, self.cell])

    def encode(self, inputs: Sequence[Any], positions: Positions) -> list[Item]:
        self.check_positions(positions)
        items = []
        for index, given in enumerate(inputs):
            parts = given if isinstance(given, tuple) else (given,)
            if len(parts) not in (1, 2) or not all(getattr(part, "ndim", 0) for part in parts):
                raise ValueError(
                    f"Input {index} must be observations [step, ...], or a tuple of those and "
                    "actions [step, ...], as tensors. Put a single input in a list."
                )
            clip = tuple(torch.as_tensor(part).detach() for part in parts)
            steps, actions = len(clip[0]), len(clip[-1])
            for step in positions or (-1,):
                if isinstance(step, int) and not -steps <= step < steps:
                    raise ValueError(f"Input {index} has {steps} steps, and so no step {step}.")
            if actions < steps:
                raise ValueError(f"Input {index} has {steps} observations but {actions} actions.")
            items.append(Item(clip, clip[0].numel()))
        return items

    def call(self, batch: Any, readout: Readout, state: Any = None) -> Outputs:
        """Watch a clip, then roll forward. A replay gives the state that comes before it."""
        observations, *actions = (self.placed(part) for part in batch)
        horizon, watched = self.steps_ahead(readout), observations.shape[1]
        predictions: list[Tensor] = []
        for step in range(watched + (horizon or 1) - 1):
            observation = observations[:, step] if step < watched else predictions[-1]
            action = [x[:, min(step, x.shape[1] - 1)] for x in actions]
            state = self.update(self.encoder(observation), *action, state)
            if step >= watched - 1:
                extra = [observation] if self._decoder_takes_observation else []
                predictions.append(self.decoder(hooks.hidden(state), *extra))
        output = torch.stack(predictions, dim=1) if horizon else predictions[0]
        return readout.outputs(output, len(output))

    def at(self, layer: Layer, function: hooks.Rewrite) -> Context:
        return hooks.rewriting(self.encoder if layer == "encoder" else self.cell, function)

    def writing(self, site: Site, edit: Edit, items: Sequence[Item], first: int = 0) -> Context:
        """`first` is the step at which the pass begins."""
        steps = None if site.is_span else _steps(site, len(items[0].data[0]))
        write = partial(written, site=Site(site.layer), edit=edit, inputs=len(items))
        return self._at_steps(site.layer, steps, write, first)

    def reading(self, site: Site, items: Sequence[Item], keep: Callable[[Tensor], None]) -> Context:
        steps, seen = _steps(site, len(items[0].data[0])), []

        def read(activations: Tensor) -> None:
            seen.append(rearrange(activations, "row ... -> row (...)").float())
            if len(seen) == len(steps):
                keep(torch.stack(seen).mean(dim=0))

        return self._at_steps(site.layer, steps, read)

    def replay_alike(self, items: Sequence[Item], sites: Sequence[Site], readout: Readout) -> Run:
        """The steps before the first write, and the encoder at that one, run once."""
        clip = tuple(self.placed(part) for part in stacked(items))
        first = min(_steps(site, clip[0].shape[1])[0] for site in sites)
        state = None
        with hooks.evaluating(self.model):
            for step in range(first):
                observation, *action = (part[:, step] for part in clip)
                state = self.update(self.encoder(observation), *action, state)
            latent = self.encoder.forward(clip[0][:, first])  # hooks see it in `run`, not here
        held = tuple(part[:, first:] for part in clip), latent, state

        def run(intervention: Intervention) -> Outputs:
            rest, latent, state = repeated(held, intervention.waypoints)
            contexts = [self.writing(site, edit, items, first) for site, edit in intervention]
            contexts.append(skipping_once(self.encoder, lambda: latent))
            with hooks.evaluating(self.model), hooks.together(contexts):
                return by_waypoint(self.call(rest, readout, state), len(items))

        return run

    def intervene(self, intervention: Intervention) -> Context:
        """In the user's own loop, step n is the layer's nth call. By default all are written."""
        contexts = [hooks.uncompiled()]
        for site, edit in intervention:
            self.check_positions(site.positions)
            steps = [step for step in site.positions if isinstance(step, int)]
            if any(step < 0 for step in steps):
                raise ValueError(
                    f"positions in this model are steps counted from 0, not {steps}: "
                    "which step of your own loop is the last cannot be known."
                )
            write = partial(written, site=Site(site.layer), edit=edit)
            is_every_step = site.is_span or not steps
            contexts.append(self._at_steps(site.layer, None if is_every_step else steps, write))
        return hooks.together(contexts)

    def _at_steps(
        self, layer: Layer, steps: Sequence[int] | None, function: hooks.Rewrite, first: int = 0
    ) -> Context:
        """Show a layer to a function at some of its calls, counted from `first`, or at all."""
        calls = count(first)

        def at_step(activations: Tensor) -> Tensor | None:
            return function(activations) if steps is None or next(calls) in steps else None

        return self.at(layer, at_step)


class _Predictions(Readout):
    baselines = ("linear", "norm-matched", "shuffled", "unsteered")


def _steps(site: Site, watched: int) -> list[int]:
    """Which of so many observed steps a site holds."""
    places = torch.arange(watched, device="cpu")[None]
    return places[Selection.of(site.positions, [watched]).mask(places)].tolist()


def _own_part(model: nn.Module, name: str, part: nn.Module | None) -> nn.Module:
    if part is None or not any(part is module for module in model.modules()):
        raise ValueError(f"{name} must be one of {type(model).__name__}'s own modules.")
    return part


def _required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:  # a built-in, such as torch.tanh
        return 1
    return sum(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters)
