"""Chronos-Bolt and Chronos-2, as pipelines or as their inner models."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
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
    """The pipeline of whichever generation the name's configuration asks for."""
    return BaseChronosPipeline.from_pretrained(name, device_map=device, dtype=torch.float32)


def adapt(model: Any, **options: Any) -> Adapter:
    if isinstance(model, BaseChronosPipeline):
        model = model.inner_model
    if isinstance(model, ChronosBoltModelForForecasting):
        return Chronos(model, **options)
    if isinstance(model, Chronos2Model):
        return Chronos2(model, **options)
    raise ValueError(f"Of Chronos, Bolt, 2 and 3 are supported, and not {type(model).__name__}.")


class Chronos(Forecaster):
    """Chronos-Bolt. Its tokens are the patches, and then a register."""

    single_series_advice = "with no covariates"

    def __init__(self, model: Any, **options: Any) -> None:
        # Inside a steering block, the configuration is behind a stand-in.
        self.config = inspect.unwrap(model.chronos_config)
        super().__init__(
            model,
            model.encoder.block,
            name=model.name_or_path or type(model).__name__,
            width=model.config.d_model,
            levels=self.config.quantiles,
            patch=self.config.input_patch_size,
            context=self.config.context_length,
            max_horizon=self._max_horizon(),
            **options,
        )

    def _max_horizon(self) -> int:
        return self.config.prediction_length

    @property
    def site_arguments(self) -> dict[str, Any]:
        """The arguments that give a pass the tokens of the site."""
        return {}

    def quantiles(self, batch: Tensor) -> Tensor:
        return self.model(context=batch, **self.site_arguments).quantile_preds

    def valid(self, batch: Tensor) -> Tensor:
        registers = int(self.config.use_reg_token)
        return nn.functional.pad(self.observed(batch), (0, registers), value=True)

    def steered(self, steering: Steering) -> Context:
        return steering.wrapping(self.model, "forward", partial(self.steered_pass, steering))

    def steered_pass(
        self,
        steering: Steering,
        forward: Callable[..., Any],
        context: Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """For a long horizon the pipeline appends each forecast to the series, and calls again."""
        state = steering.state
        if getattr(state, "steps_done", 0) and _continues(context, state.series, state.steps_done):
            output = forward(context[:, -state.steps_done :], *args, **kwargs)
        else:
            self.check_length(min(context.shape[1], self.context))
            groups = kwargs.get("group_ids")
            if groups is not None and groups.bincount().max() > 1:
                raise ValueError(f"Only single series can be steered, {self.single_series_advice}.")
            state.series, state.steps_done = context, 0
            with steering.writing():
                output = forward(context, *args, **kwargs | self.site_arguments)
        state.steps_done += output.quantile_preds.shape[-1]
        return output


class Chronos2(Chronos):
    """After the register comes a token for each patch of the forecast, and the site holds those."""

    # With its pipeline's own 1,024 steps, most of a short series' site would be the forecast.
    default_horizon = 64
    has_forecast_tokens = True

    def _max_horizon(self) -> int:
        return self.config.max_output_patches * self.config.output_patch_size

    @property
    def site_arguments(self) -> dict[str, Any]:
        return {"num_output_patches": math.ceil(self.horizon / self.config.output_patch_size)}

    def steered(self, steering: Steering) -> Context:
        """Told that one pass ends with the site's tokens, the pipeline unrolls what lies beyond."""
        patches = self.site_arguments["num_output_patches"]
        shorter = replace(self.config, max_output_patches=patches)
        shortening = hooks.replacing(self.model, "chronos_config", lambda _: shorter)
        return hooks.together([shortening, super().steered(steering)])


def _continues(context: Tensor, series: Tensor, steps: int) -> bool:
    """Whether a context is several copies of the series, each followed by so many more steps."""
    if len(context) <= len(series) or len(context) % len(series):
        return False
    # A context that has outgrown the model has lost the series' first samples.
    kept = max(0, context.shape[1] - steps)
    if kept > series.shape[1]:
        return False
    copies = series.repeat_interleave(len(context) // len(series), dim=0)
    ends = copies[:, series.shape[1] - kept :]
    return torch.equal(context[:, :kept].nan_to_num(), ends.nan_to_num())
