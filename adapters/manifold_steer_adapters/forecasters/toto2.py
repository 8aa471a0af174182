"""Toto 2, as its model or as its GluonTS wrapper."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from einops import rearrange
from torch import Tensor
from toto2 import Toto2GluonTSModel, Toto2Model

from manifold_steer.running.adapter import Adapter
from manifold_steer.running.site import Layer
from manifold_steer_adapters import hooks
from manifold_steer_adapters.forecasters.forecaster import Forecaster, Steering, unwrapped
from manifold_steer_adapters.module import Context

_POSITIONS = 8192  # in its rotary tables, which the series and the forecast share


def load(name: str, device: str) -> Any:
    return Toto2Model.from_pretrained(name).to(device)


def adapt(model: Any, **options: Any) -> Adapter:
    return Toto(unwrapped(model, Toto2GluonTSModel, Toto2Model), **options)


class Toto(Forecaster):
    """Its tokens are the patches, then one for each patch of the forecast. Each series is alone."""

    model: Any
    default_horizon = 64
    has_forecast_tokens = True

    def __init__(self, model: Any, **options: Any) -> None:
        patch = model.config.patch_size
        super().__init__(
            model,
            list(model.transformer.layers),  # its own kind of list cannot be sliced
            name="Toto 2",
            width=model.config.d_model,
            levels=model.output_head.knots,
            patch=patch,
            context=_POSITIONS // 2 * patch,
            max_horizon=_POSITIONS // 2 * patch,
            **options,
        )

    def quantiles(self, batch: Tensor) -> Tensor:
        inputs = _inputs(self.padded(self.placed(batch))[:, None])
        forecast = inspect.unwrap(type(self.model).forecast)  # without its no_grad
        quantiles = forecast(self.model, inputs, self.horizon)
        return rearrange(quantiles, "level row 1 step -> row level step")

    def valid(self, batch: Tensor) -> Tensor:
        return self.observed(batch)

    @contextmanager
    def at(self, layer: Layer, function: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
        """A variate layer holds `[series × token, 1, width]`. Show it as the others are."""
        shape = torch.Size()

        def entering(args: Any, kwargs: Any) -> None:
            nonlocal shape
            shape = args[0].flatten(0, -3).shape  # [series, token, width]

        def by_series(activations: Tensor) -> Tensor | None:
            rows = activations.reshape(-1, *shape[1:])
            # Replay copies a skipped layer's output for each waypoint only if rows are series.
            new = function(rows.repeat_interleave(shape[0] // len(rows), dim=0))
            return None if new is None else new.reshape(-1, *activations.shape[1:])

        with hooks.before(self.model.transformer, entering), super().at(layer, by_series):
            yield

    def steered(self, steering: Steering) -> Context:
        site_steps = self.horizon + -self.horizon % self.patch

        def forecast(original: Any, inputs: Any, horizon: int, **options: Any) -> Tensor:
            if inputs["target"].shape[-2] > 1 or "known_dynamic" in inputs:
                raise ValueError("Only single series can be steered, with no covariates.")
            self.check_padded_length(inputs["target"].shape[-1])
            with steering.writing():
                quantiles = original(inputs, site_steps, **options | {"decode_block_size": 0})
            if horizon > site_steps:  # go on from the forecast alone; see Forecaster.steered
                median = quantiles[self.model.output_head.knots.index(0.5)]
                rest = original(_inputs(median), horizon - site_steps, **options)
                quantiles = torch.cat([quantiles, rest], -1)
            return quantiles[..., :horizon]

        return steering.wrapping(self.model, "forecast", forecast)


def _inputs(series: Tensor) -> dict[str, Tensor]:
    """Of `forecast`, for series `[..., 1, time]` with NaN for gaps."""
    return {
        "target": series.nan_to_num(),
        "target_mask": ~series.isnan(),
        "series_ids": torch.zeros_like(series[..., 0], dtype=torch.long),
    }
