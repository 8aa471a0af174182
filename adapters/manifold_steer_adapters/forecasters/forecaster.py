"""What every forecaster shares. Its site is all of a series' tokens, flattened."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from manifold_steer import limits
from manifold_steer.concepts.concept import Position
from manifold_steer.running.adapter import Change, Item, Layer, Outputs, Readout
from manifold_steer.signals.readouts import read
from manifold_steer_adapters.module import Module


def unwrapped(model: Any, wrapper: type, inner: type) -> Any:
    """The module of a package whose wrapper holds it as `model`."""
    if isinstance(model, wrapper):
        model = model.model  # type: ignore[attr-defined]
    if not isinstance(model, inner):
        raise ValueError(
            f"Pass the whole {inner.__name__}, or a {wrapper.__name__}, "
            f"not a {type(model).__name__}."
        )
    return model


class Forecaster(Module):
    """A family gives `quantiles` and `valid`, and `steered` for its own calls.

    Args:
        levels: of its quantiles.
        patch, context: the samples in a token, and the most that it reads.
        reach: the most steps that it forecasts in one pass.
        horizon: the user's choice. Without one it is a manifold's own, or else `usual`.
    """

    baselines = ("linear", "pooled", "probe", "jacobian", "off-manifold", "shuffled", "unsteered")
    effort = (6, 9, 4)  # each waypoint runs every token again
    usual: int | None = None
    forecast_tokens = False  # whether its site holds a token for each patch of the forecast

    def __init__(
        self,
        module: nn.Module,
        blocks: Sequence[nn.Module],
        *,
        name: str,
        width: int,
        levels: Sequence[float],
        patch: int,
        context: int,
        reach: int,
        horizon: int | None = None,
        **unknown: Any,
    ) -> None:
        super().__init__(module, blocks)
        if unknown:
            raise ValueError(f"A forecaster takes no {', '.join(unknown)}.")
        if horizon is not None and limits.count("horizon", horizon, 1) > reach:
            raise ValueError(
                f"{name} forecasts at most {reach} steps in one pass, not {horizon}. "
                "For more, call its own predict inside ms.steering."
            )
        self.name, self.token_width, self.levels = name, width, torch.tensor(levels)
        self.patch, self.context = patch, context
        self.horizon, self._chosen = horizon or self.usual or reach, horizon is not None
        self.length: int | None = None  # of the series that the manifold in use was fitted on

    @abstractmethod
    def quantiles(self, batch: Tensor) -> Tensor:
        """One differentiable pass, from `[row, time]` to `[row, quantile, step]`."""

    @abstractmethod
    def valid(self, batch: Tensor) -> Tensor:
        """Which tokens `[row, token]` count in a pool. Any after these do not."""

    @abstractmethod
    def steered(
        self, layer: Layer, write: Callable[[Tensor], Tensor]
    ) -> AbstractContextManager[None]:
        """Apply a write of `[series, token, width]` to each forecast that the user asks for.

        A long horizon takes further passes, which get only what was forecast. The series itself
        still says what it said before the write, and would pull the forecast back.
        """

    def describe(self) -> dict[str, str]:
        return super().describe() | {"horizon": str(self.horizon)}

    def suited(self, facts: Mapping[str, str], example: Item) -> Self:
        other = copy(self)
        other.length = example.size
        fitted = int(facts.get("horizon", self.horizon))
        if not self._chosen:
            other.horizon = fitted
        elif self.forecast_tokens and fitted != self.horizon:
            raise ValueError(
                f"The manifold was fitted with horizon={fitted}, not {self.horizon}, "
                f"and the forecast's tokens are part of the site in {self.name}."
            )
        return other

    def pooling(self) -> Self:
        other = super().pooling()
        if self.forecast_tokens:  # the series' tokens may attend to them, so have the fewest
            other.horizon = 1
        return other

    def check_length(self, length: int) -> None:
        if self.length not in (None, length):
            raise ValueError(
                f"The manifold belongs to series of {self.length} samples, and this one has "
                f"{length}. Cut it to the last {self.length}, or fit at its length."
            )

    def check_padded_length(self, length: int) -> None:
        """As `check_length`, for a model whose user does the padding."""
        if self.length and length != self.padded(torch.zeros(1, self.length)).shape[1]:
            self.check_length(length)

    def encode(self, inputs: Sequence[Any], position: Position) -> list[Item]:
        if position is not None:
            raise ValueError(f"A forecaster's site is all tokens, so it takes no {position=}.")
        return list(self._items(inputs))

    def _items(self, inputs: Sequence[Any]) -> Iterator[Item]:
        for i, x in enumerate(inputs):
            try:
                data = x if isinstance(x, Tensor) else torch.tensor(np.array(x, dtype=float))
            except (TypeError, ValueError):
                raise ValueError(f"{self.name} takes series of numbers, not {x!r:.60}.") from None
            data = data.detach().cpu().float()
            if data.ndim != 1:
                raise ValueError(f"Series {i} must have one axis, not shape {list(data.shape)}.")
            if data.isinf().any() or data.isnan().all():
                raise ValueError(f"Series {i} is empty, all gaps, or has an infinite value.")
            if len(data) > self.context:
                raise ValueError(
                    f"Series {i} has {len(data)} samples, and {self.name} reads {self.context}."
                )
            self.check_length(len(data))
            yield Item(data, None, len(data))

    def call(self, batch: Tensor, readout: Readout | None) -> Outputs:
        batch = batch.to(next(self.model.parameters()).device)
        quantiles = self.quantiles(batch)[..., : self.horizon].float()
        return read(batch, quantiles, self.levels, readout.about if readout else {})

    def padded(self, batch: Tensor) -> Tensor:
        """`[row, time]`, with NaN at the start up to a whole number of patches."""
        return nn.functional.pad(batch, (-batch.shape[1] % self.patch, 0), value=torch.nan)

    def observed(self, batch: Tensor) -> Tensor:
        """`[row, patch]`: whether a patch holds any sample."""
        return ~self.padded(batch).isnan().unflatten(1, (-1, self.patch)).all(-1)

    def pool(self, h: Tensor, batch: Tensor) -> Tensor:
        valid = self.valid(batch).to(h.device)[..., None]
        return torch.where(valid, h[:, : valid.shape[1]].float(), 0).sum(1) / valid.sum(1)

    def cost(self, item: Item, readout: Readout | None) -> int:
        tokens = (item.size + self.horizon) // self.patch + 1
        return tokens * (128 * (self.token_width or 0) + 128 * tokens)

    def intervene(
        self, layer: Layer, positions: Any, change: Change
    ) -> AbstractContextManager[None]:
        if positions is not None:
            raise ValueError(f"A forecaster's site is all tokens, so it takes no {positions=}.")

        def write(h: Tensor) -> Tensor:
            return change(h.flatten(1), torch.arange(len(h)), len(h)).to(h).view_as(h)

        return self.steered(layer, write)
