"""What every forecaster shares. Its site is all of a series' tokens, flattened."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from einops import reduce
from torch import Tensor, nn

from manifold_steer import limits
from manifold_steer.forecasting.readout import Forecast, ForecastReadout
from manifold_steer.running.adapter import Item
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs, Readout
from manifold_steer.running.site import Positions
from manifold_steer_adapters import hooks
from manifold_steer_adapters.module import Context, Module, written

Write = Callable[[Tensor], Tensor]
"""From a layer's activations `[series, token, width]` to the steered ones."""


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
    """The base of a family of forecasters, which gives `quantiles`, `valid` and `steered`.

    Args:
        module: the model.
        blocks: the modules whose outputs are its layers.
        name: for messages.
        width: of one token.
        levels: of its quantiles.
        patch: the samples in one token.
        context: the most samples that it reads.
        max_horizon: the most steps that it forecasts in one pass.
        horizon: the user's choice. Without one it is a manifold's own, or else the default.

    Attributes:
        default_horizon: None is as many steps as one pass can give.
        has_forecast_tokens: whether its site holds a token for each patch of the forecast.
        leading_tokens: how many tokens come before the series' first patch.
        length: of the series that the manifold in use was fitted on.
    """

    default_horizon: int | None = None
    has_forecast_tokens = False
    leading_tokens = 0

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
        max_horizon: int,
        horizon: int | None = None,
        **unknown: Any,
    ) -> None:
        super().__init__(module, blocks)
        if unknown:
            raise ValueError(f"A forecaster takes no {', '.join(unknown)}.")
        if horizon is not None and limits.count("horizon", horizon, 1) > max_horizon:
            raise ValueError(
                f"{name} forecasts at most {max_horizon} steps in one pass, not {horizon}. "
                "For more, call its own predict inside ms.steering."
            )
        self.name = name
        self.token_width = width
        self.levels = torch.tensor(levels)
        self.patch = patch
        self.context = context
        self.horizon = horizon or min(self.default_horizon or max_horizon, max_horizon)
        self._has_users_horizon = horizon is not None
        self.length: int | None = None

    @abstractmethod
    def quantiles(self, batch: Tensor) -> Tensor:
        """One differentiable pass, from `[row, time]` to `[row, quantile, step]`."""

    @abstractmethod
    def valid(self, batch: Tensor) -> Tensor:
        """Which tokens `[row, token]` count in a pool. Any after these do not."""

    @abstractmethod
    def steered(self, steering: "Steering") -> Context:
        """Wrap the method that makes the user's forecasts, so that each is written once.

        A long horizon takes further passes, which get only what was forecast. The series itself
        still says what it said before the write, and would pull the forecast back.
        """

    def describe(self) -> dict[str, str]:
        return super().describe() | {"horizon": str(self.horizon)}

    def as_fitted(self, facts: Mapping[str, str], example: Item) -> Self:
        other = copy(self)
        other.length = example.size
        fitted = int(facts.get("horizon", self.horizon))
        if not self._has_users_horizon:
            other.horizon = fitted
        elif self.has_forecast_tokens and fitted != self.horizon:
            raise ValueError(
                f"The manifold was fitted with horizon={fitted}, not {self.horizon}, "
                f"and the forecast's tokens are part of the site in {self.name}."
            )
        return other

    def at_length(self, length: int) -> Self:
        """This model, set up for a manifold that has been cut to series of this length."""
        other = copy(self)
        other.length = length
        return other

    def for_features(self) -> Self:
        other = copy(self)
        if self.has_forecast_tokens:  # the series' tokens may attend to them, so have the fewest
            other.horizon = 1
        return other

    def check_length(self, length: int) -> None:
        if self.length not in (None, length):
            raise ValueError(
                f"The manifold belongs to series of {self.length} samples, and this one has "
                f"{length}. Fit at its length, or use ms.move, which takes any."
            )

    def check_padded_length(self, length: int) -> None:
        """As `check_length`, for a model whose user does the padding."""
        if self.length and length != self.padded(torch.zeros(1, self.length)).shape[1]:
            self.check_length(length)

    def encode(self, inputs: Sequence[Any], positions: Positions) -> list[Item]:
        self.check_positions(positions)
        return [self._item(series, index) for index, series in enumerate(inputs)]

    def _item(self, given: Any, index: int) -> Item:
        try:
            data = (
                given if isinstance(given, Tensor) else torch.tensor(np.array(given, dtype=float))
            )
        except (TypeError, ValueError):
            raise ValueError(f"{self.name} takes series of numbers, not {given!r:.60}.") from None
        data = data.detach().cpu().float().as_subclass(Tensor)
        if data.ndim != 1:
            raise ValueError(f"Series {index} must have one axis, not shape {list(data.shape)}.")
        if data.isinf().any() or data.isnan().all():
            raise ValueError(f"Series {index} is empty, all gaps, or has an infinite value.")
        if len(data) > self.context:
            raise ValueError(
                f"Series {index} has {len(data)} samples, and {self.name} reads {self.context}."
            )
        self.check_length(len(data))
        return Item(data, len(data))

    def readout(self, answers: Sequence[str], about: Mapping[str, Any]) -> Readout:
        return ForecastReadout(about, self.token_width)

    def call(self, batch: Tensor, readout: Readout) -> Outputs:
        batch = batch.to(next(self.model.parameters()).device)
        quantiles = self.quantiles(batch)[..., : self.horizon].float()
        return readout.outputs(Forecast(batch, quantiles, self.levels), len(batch))

    def padded(self, batch: Tensor) -> Tensor:
        """`[row, time]`, with NaN at the start up to a whole number of patches."""
        return nn.functional.pad(batch, (-batch.shape[1] % self.patch, 0), value=torch.nan)

    def observed(self, batch: Tensor) -> Tensor:
        """`[row, patch]`: whether a patch holds any sample."""
        is_sample = ~self.padded(batch).isnan()
        return reduce(is_sample, "row (patch time) -> row patch", "any", time=self.patch)

    def pool(self, activations: Tensor, batch: Tensor) -> Tensor:
        valid = self.valid(batch).to(activations.device)[..., None]
        tokens = activations[:, : valid.shape[1]].float()
        return torch.where(valid, tokens, 0).sum(dim=1) / valid.sum(dim=1)

    def cost(self, item: Item, readout: Readout | None) -> int:
        tokens = (item.size + self.horizon) // self.patch + 1
        # A block holds some 32 float32 copies of each token, and as many attention maps.
        return tokens * (128 * self.token_width + 128 * tokens)

    def intervene(self, intervention: Intervention) -> Context:
        for site in intervention.sites:
            self.check_positions(site.positions)
        steering = Steering(self, intervention)
        return hooks.together([hooks.uncompiled(), steering.elsewhere(), self.steered(steering)])


class Steering:
    """One `ms.steering` block on a forecaster.

    A family wraps the method that makes its forecasts, which knows of padding and of later passes.
    A pass that comes any other way is written as it is, or refused if its tokens do not fit.

    Attributes:
        state: for what a wrapper must remember between calls. Each thread has its own.
    """

    def __init__(self, adapter: Forecaster, intervention: Intervention) -> None:
        self._adapter = adapter
        self._writes = [(x.layer, partial(written, site=x, edit=edit)) for x, edit in intervention]
        self.state = threading.local()

    def wrapping(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> Context:
        """As `hooks.wrapping`. While the wrapper runs, only its own `writing` writes."""

        def wrapped(*args: Any, **kwargs: Any) -> Any:
            self.state.is_wrapped = True
            try:
                return wrapper(*args, **kwargs)
            finally:
                self.state.is_wrapped = False

        return hooks.wrapping(owner, name, wrapped)

    def writing(self, adjust: Callable[[Write, Tensor], Tensor] | None = None) -> Context:
        """Steer the next pass. `adjust(write, activations)` may apply a write to only a part."""
        return hooks.together(
            [
                self._adapter.once(layer, partial(adjust, write) if adjust else write)
                for layer, write in self._writes
            ]
        )

    def elsewhere(self) -> Context:
        """Steer the passes that no wrapper sees."""

        def unless_wrapped(write: Write, activations: Tensor) -> Tensor | None:
            return None if getattr(self.state, "is_wrapped", False) else write(activations)

        return hooks.together(
            [self._adapter.at(layer, partial(unless_wrapped, x)) for layer, x in self._writes]
        )
