"""Any recurrent model that comes apart into an encoder, a cell and a decoder."""

import inspect
from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager
from itertools import count
from typing import Any, Self

import torch
from torch import Tensor, nn

from manifold_steer import limits
from manifold_steer.concepts.concept import Position
from manifold_steer.running.adapter import Change, Item, Layer, Outputs, Readout, Replay
from manifold_steer.running.runner import capture
from manifold_steer_adapters import hooks
from manifold_steer_adapters.module import Module, by_shape, repeated, stacked


class Recurrent(Module):
    """An input is observations `[step, ...]`, or a tuple of those and actions `[step, ...]`.

    The sites are the outputs of the encoder and of the cell, and a position is a step: by default
    the last. The model's output is what it predicts after the last observation.

    Args:
        encoder: from an observation to a latent.
        cell: called as `cell(latent, action, state)`, with no action if the inputs have none.
            The first state is None. Of a tuple, such as an LSTM's, the first item is the site.
        decoder: from that site to a prediction. If it needs a second argument, it is also given
            the observation.
        update: is called in the cell's place, and calls it, where the cell takes other arguments.
        horizon: predict this many steps, each from the prediction before, as `[row, step, ...]`.
            They take any actions that follow the observations, and then the last one again.
    """

    baselines = ("linear", "norm-matched", "shuffled")

    def __init__(
        self,
        module: nn.Module,
        encoder: nn.Module | None = None,
        cell: nn.Module | None = None,
        decoder: Callable[..., Tensor] | None = None,
        *,
        update: Callable[..., Any] | None = None,
        readout: Callable[[Any], Tensor | Outputs] | None = None,
        horizon: int | None = None,
        **unknown: Any,
    ) -> None:
        super().__init__(module, [], readout)
        if unknown:
            raise ValueError(f"A recurrent model takes no {', '.join(unknown)}.")
        self.encoder, self.cell = _part(module, "encoder", encoder), _part(module, "cell", cell)
        if not callable(decoder):
            raise ValueError(f"decoder must be a module or a function, not {decoder!r:.60}.")
        self.decoder, self.update = decoder, update or self.cell
        self._decoder_sees = _required_arguments(decoder) > 1
        self.horizon = None if horizon is None else limits.count("horizon", horizon, 1)

    @property
    def named_sites(self) -> tuple[str, ...]:
        return ("encoder", "state")

    def pooling(self) -> Self:
        return self  # a site is one step already

    def encode(self, inputs: Sequence[Any], position: Position) -> list[Item]:
        if isinstance(position, str):
            raise ValueError(f"A position in this model is a step's index, not {position!r}.")
        items, step = [], -1 if position is None else position
        for i, x in enumerate(inputs):
            parts = x if isinstance(x, tuple) else (x,)
            if len(parts) not in (1, 2) or not all(getattr(part, "ndim", 0) for part in parts):
                raise ValueError(
                    f"Input {i} must be observations [step, ...], or a tuple of those and actions "
                    "[step, ...], as tensors. Put a single input in a list."
                )
            clip = tuple(torch.as_tensor(part).detach() for part in parts)
            steps = len(clip[0])
            if not -steps <= step < steps:
                raise ValueError(f"Input {i} has {steps} steps, and so no step {step}.")
            if len(clip[-1]) < steps:
                raise ValueError(f"Input {i} has {steps} observations but {len(clip[-1])} actions.")
            items.append(Item(clip, step % steps, clip[0].numel()))
        return items

    def steps_ahead(self, readout: Readout | None) -> int | None:
        """The horizon: the user's, or else the one that the concept needs."""
        return self.horizon or (readout.about.get("horizon") if readout else None)

    def call(
        self, batch: Any, readout: Readout | None, latent: Any = None, state: Any = None
    ) -> Outputs:
        """Watch a clip, then roll forward. Replay gives the first latent and the state before."""
        observations, *actions = map(self.placed, batch)
        horizon, seen = self.steps_ahead(readout), observations.shape[1]
        predictions: list[Tensor] = []
        for step in range(seen + (horizon or 1) - 1):
            observation = observations[:, step] if step < seen else predictions[-1]
            if step or latent is None:
                latent = self.encoder(observation)
            state = self.update(latent, *(a[:, min(step, a.shape[1] - 1)] for a in actions), state)
            if step >= seen - 1:
                extra = [observation] * self._decoder_sees
                predictions.append(self.decoder(hooks.hidden(state), *extra))
        output = torch.stack(predictions, 1) if horizon else predictions[0]
        return self.read(output, len(output), readout)

    def at(
        self, layer: Layer, function: Callable[[Tensor], Tensor | None]
    ) -> AbstractContextManager[None]:
        return hooks.rewriting(self.encoder if layer == "encoder" else self.cell, function)

    def visit(
        self, layer: Layer, position: int | None, function: Callable[[Tensor], Tensor | None]
    ) -> AbstractContextManager[None]:
        return self._at_steps(layer, [position], function)

    def _at_steps(
        self,
        layer: Layer,
        steps: Container[int | None] | None,
        function: Callable[[Tensor], Tensor | None],
    ) -> AbstractContextManager[None]:
        """Show the flat site to a function at some of its calls, counted from 0, or at all."""
        calls = count()

        def flat(h: Tensor) -> Tensor | None:
            new = function(h.flatten(1)) if steps is None or next(calls) in steps else None
            return None if new is None else new.to(h).view_as(h)

        return self.at(layer, flat)

    def replay(self, items: Sequence[Item], layer: Layer, readout: Readout) -> Replay | None:
        """The steps before the site, and the encoder at it, run once."""
        if len(by_shape(items)) > 1:
            return None
        (activations,), _ = capture(self, items, [layer])
        clip, at = tuple(map(self.placed, stacked(items))), items[0].position or 0
        state = None
        with hooks.evaluating(self.model):
            for step in range(at):
                observation, *action = (part[:, step] for part in clip)
                state = self.update(self.encoder(observation), *action, state)
            latent = self.encoder(clip[0][:, at])
        held = tuple(part[:, at:] for part in clip), latent, state

        def run(replacements: Tensor) -> Outputs:
            rest, latent, state = repeated(held, replacements.shape[1])
            new, writes = replacements.flatten(0, 1), []
            if layer == "encoder":
                h = hooks.hidden(latent)
                latent = hooks.with_hidden(latent, new.to(h).view_as(h))
            else:
                writes.append(self.visit(layer, 0, lambda _: new))
            with hooks.evaluating(self.model), hooks.together(writes):
                outputs = self.call(rest, readout, latent, state)
            return {key: x.unflatten(0, replacements.shape[:2]) for key, x in outputs.items()}

        return Replay(activations, run, self.cost(items[0], readout))

    def cost(self, item: Item, readout: Readout | None) -> int:
        observation = item.data[0][0].numel()
        return 2**16 + 8 * item.size + 64 * observation * (self.steps_ahead(readout) or 1)

    def rounding(self) -> AbstractContextManager[None]:
        return hooks.jittered([self.encoder, self.cell])

    def intervene(
        self, layer: Layer, positions: Any, change: Change
    ) -> AbstractContextManager[None]:
        """In the user's own loop, step n is the site's nth call. By default all are written."""
        steps = None if positions in (None, "all") else [positions]
        if isinstance(positions, list | tuple | range):
            steps = list(positions)
        if steps is not None and not all(isinstance(n, int) and n >= 0 for n in steps):
            raise ValueError(
                f"positions in this model are steps counted from 0, not {positions!r}: "
                "which step of your own loop is the last cannot be known."
            )
        return self._at_steps(layer, steps, lambda h: change(h, torch.arange(len(h)), len(h)))


def _part(model: nn.Module, name: str, part: nn.Module | None) -> nn.Module:
    if part is None or not any(part is module for module in model.modules()):
        raise ValueError(f"{name} must be one of {type(model).__name__}'s own modules.")
    return part


def _required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:  # a built-in, such as torch.tanh
        return 1
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
