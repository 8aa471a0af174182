"""Chronos-Bolt and Chronos-2, as pipelines or as their inner models."""

import inspect
import math
from dataclasses import replace
from typing import Any

import torch
from chronos import BaseChronosPipeline
from chronos.chronos2 import Chronos2Model
from chronos.chronos_bolt import ChronosBoltModelForForecasting
from torch import Tensor, nn

from manifold_steer.running.adapter import Adapter
from manifold_steer_adapters import hooks
from manifold_steer_adapters.forecasters.forecaster import Forecaster, Steering
from manifold_steer_adapters.module import Context


def load(name: str, device: str) -> Any:
    return BaseChronosPipeline.from_pretrained(name, device_map=device, dtype=torch.float32)


def adapt(model: Any, **options: Any) -> Adapter:
    model = model.inner_model if isinstance(model, BaseChronosPipeline) else model
    if isinstance(model, ChronosBoltModelForForecasting):
        return Chronos(model, model.chronos_config.prediction_length, **options)
    if isinstance(model, Chronos2Model):
        config = model.chronos_config
        return Chronos2(model, config.max_output_patches * config.output_patch_size, **options)
    raise ValueError(f"Of Chronos, only Bolt and 2 are supported, not {type(model).__name__}.")


class Chronos(Forecaster):
    """Chronos-Bolt. Its tokens are the patches, then a register."""

    def __init__(self, model: Any, reach: int, **options: Any) -> None:
        self.config = config = inspect.unwrap(model.chronos_config)
        super().__init__(
            model,
            model.encoder.block,
            name=model.name_or_path or type(model).__name__,
            width=model.config.d_model,
            levels=config.quantiles,
            patch=config.input_patch_size,
            context=config.context_length,
            reach=reach,
            **options,
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """Of a pass whose tokens are those of the site."""
        return {}

    def quantiles(self, batch: Tensor) -> Tensor:
        return self.model(context=batch, **self.arguments).quantile_preds

    def valid(self, batch: Tensor) -> Tensor:
        register = int(self.config.use_reg_token)
        return nn.functional.pad(self.observed(batch), (0, register), value=True)

    def steered(self, steering: Steering) -> Context:
        """For a long horizon the pipeline appends each forecast to the series, and calls again."""
        state = steering.state

        def forward(original: Any, context: Tensor, *args: Any, **kwargs: Any) -> Any:
            if getattr(state, "done", 0) and _continues(context, state.series, state.done):
                output = original(context[:, -state.done :], *args, **kwargs)
            else:
                self.check_length(min(context.shape[1], self.context))
                if (groups := kwargs.get("group_ids")) is not None and groups.bincount().max() > 1:
                    raise ValueError("Only single series can be steered, with no covariates.")
                state.series, state.done = context, 0
                with steering.writing():
                    output = original(context, *args, **kwargs | self.arguments)
            state.done += output.quantile_preds.shape[-1]
            return output

        return steering.wrapping(self.model, "forward", forward)


class Chronos2(Chronos):
    """After the register comes a token for each patch of the forecast, and the site holds those."""

    usual = 64  # its pipeline's own 1,024 would make most of a short series' site the forecast
    forecast_tokens = True

    @property
    def arguments(self) -> dict[str, Any]:
        return {"num_output_patches": math.ceil(self.horizon / self.config.output_patch_size)}

    def steered(self, steering: Steering) -> Context:
        """With a shorter reach, the pipeline unrolls whatever lies beyond the site's own tokens."""
        shorter = replace(self.config, max_output_patches=self.arguments["num_output_patches"])
        reach = hooks.replacing(self.model, "chronos_config", lambda _: shorter)
        return hooks.together([reach, super().steered(steering)])


def _continues(context: Tensor, series: Tensor, done: int) -> bool:
    """Whether a context is several copies of the series, each followed by `done` more steps."""
    if len(context) <= len(series) or len(context) % len(series):
        return False
    kept = max(0, context.shape[1] - done)
    before = series.repeat_interleave(len(context) // len(series), dim=0)
    return kept <= series.shape[1] and torch.equal(
        context[:, :kept].nan_to_num(), before[:, series.shape[1] - kept :].nan_to_num()
    )
