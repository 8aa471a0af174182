"""TimesFM 3, as its forecaster or as the inner module."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from einops import rearrange
from timesfm3 import TimesFM3Forecaster, TimesFM3Torch
from timesfm3.torch.timesfm3_forecaster import linear_interpolation
from torch import Tensor

from manifold_steer.running.adapter import Adapter
from manifold_steer_adapters.forecasters.forecaster import Forecaster, Steering, unwrapped
from manifold_steer_adapters.module import Context

_CONTEXT = 15360  # what its forecaster cuts a series to
_MAX_HORIZON = 1024


def load(name: str, device: str) -> Any:
    return TimesFM3Forecaster.from_pretrained(name, device=device)


def adapt(model: Any, **options: Any) -> Adapter:
    return TimesFM3(unwrapped(model, TimesFM3Forecaster, TimesFM3Torch), **options)


class TimesFM3(Forecaster):
    """Its tokens are the patches, and then masked ones for the forecast. Each series is alone."""

    model: Any
    has_forecast_tokens = True

    def __init__(self, model: Any, **options: Any) -> None:
        self.default_horizon = model.output_patch_len
        super().__init__(
            model,
            model.transformer_stack.layers,
            name="TimesFM 3",
            width=model.transformer_config.transformer.model_dims,
            levels=model.quantiles,
            patch=model.input_patch_len,
            context=_CONTEXT,
            max_horizon=_MAX_HORIZON,
            **options,
        )

    @property
    def _steps(self) -> int:
        """The horizon in whole output patches, which is what its forecaster asks the model for."""
        return self.horizon + -self.horizon % self.model.output_patch_len

    def quantiles(self, batch: Tensor) -> Tensor:
        """As its forecaster does, this masks the gaps at the start and fills the others."""
        is_leading = batch.isfinite().cumsum(dim=1) == 0
        filled = torch.tensor(linear_interpolation(batch.cpu().numpy()), device=batch.device)
        target = rearrange(filled.masked_fill(is_leading, 0), "row time -> row 1 time")
        decode = inspect.unwrap(type(self.model).decode)  # without its no_grad
        forecast = decode(self.model, target, horizon=self._steps, mask=is_leading)
        return rearrange(forecast, "row 1 step level -> row level step").sort(dim=1).values

    def valid(self, batch: Tensor) -> Tensor:
        return self.observed(batch).cumsum(dim=1) > 0

    def pool(self, activations: Tensor, batch: Tensor) -> Tensor:
        return super().pool(rearrange(activations, "row 1 token width -> row token width"), batch)

    def steered(self, steering: Steering) -> Context:
        def decode(
            original: Callable[..., Tensor], target: Tensor, horizon: int, **options: Any
        ) -> Tensor:
            self._check_call(steering, target, options)
            with steering.writing():
                forecast = original(target, self._steps, **options)
            if horizon > self._steps:  # go on from the forecast alone; see Forecaster.steered
                median = forecast.sort(dim=-1).values[..., self.model.num_quantiles // 2]
                forecast = torch.cat([forecast, original(median, horizon - self._steps)], dim=2)
            return forecast[:, :, :horizon]

        return steering.wrapping(self.model, "decode", decode)

    def _check_call(self, steering: Steering, target: Tensor, options: dict[str, Any]) -> None:
        covariates = [options.get(f"past_{kind}_covariates") for kind in ("only", "future")]
        if target.shape[1] > 1 or any(x is not None for x in covariates):
            raise ValueError("Only single series can be steered, with no covariates.")
        mask = options.get("mask")
        for length in [target.shape[2]] if mask is None else (~mask).sum(dim=1).tolist():
            self.check_length(length)

        # With symmetric averaging each series is followed by its negation, perhaps in the next
        # batch. No write is known for that one.
        previous = getattr(steering.state, "last_series", None)
        for series in target:
            if previous is not None and series.any() and torch.equal(series, -previous):
                raise ValueError("A steered forecast needs use_symmetric_averaging=False.")
            previous = series
        steering.state.last_series = previous
