"""MOMENT. It forecasts by filling in masked patches, or with a forecasting head if it has one."""

import math
import threading
from typing import Any, Self

from einops import reduce
from torch import Tensor, nn

from manifold_steer.extras import require
from manifold_steer.running.adapter import Adapter
from manifold_steer.running.readout import Outputs, Readout
from manifold_steer_adapters.forecasters.forecaster import Forecaster, Steering
from manifold_steer_adapters.module import Context

# MOMENT keeps a batch's mean and deviation on the model, so two passes at once would swap them.
_one_pass = threading.Lock()


def load(name: str, device: str) -> Any:
    require("momentfm", None)
    from momentfm import MOMENTPipeline

    task = {"task_name": "reconstruction"}  # the one head that is pretrained
    return MOMENTPipeline.from_pretrained(name, model_kwargs=task).to(device).eval()


def adapt(model: Any, **options: Any) -> Adapter:
    if not hasattr(model, "short_forecast"):
        raise ValueError(f"Pass the whole MOMENT model, not its {type(model).__name__}.")
    if model.config.patch_stride_len != model.patch_len:
        raise ValueError("MOMENT is supported only with a stride of one whole patch.")
    return Moment(model, **options)


class Moment(Forecaster):
    """Its tokens are patches. A forecast is one line, with no quantiles around it.

    Without a forecasting head, the window moves on by the horizon and the new end is masked.
    """

    model: Any
    _only_embeds = False

    def __init__(self, model: Any, **options: Any) -> None:
        self.has_head = model.task_name == "forecasting"
        self.has_forecast_tokens = not self.has_head
        self.default_horizon = None if self.has_head else min(64, model.seq_len // 4)
        super().__init__(
            model,
            model.encoder.block,
            name="MOMENT",
            width=model.config.d_model,
            levels=[0.5],
            patch=model.patch_len,
            context=model.seq_len,
            max_horizon=model.config.forecast_horizon if self.has_head else model.seq_len // 2,
            **options,
        )

    def padded(self, batch: Tensor) -> Tensor:
        if self.has_head:  # the head reads a whole window
            return nn.functional.pad(batch, (self.context - batch.shape[1], 0), value=math.nan)
        return super().padded(batch)

    def _arguments(self, batch: Tensor) -> dict[str, Tensor]:
        if not self.valid(batch).any(1).all():
            raise ValueError(f"MOMENT needs a whole patch of {self.patch} samples with no gap.")
        series = self.padded(self.placed(batch))
        return {"x_enc": series.nan_to_num()[:, None], "input_mask": (~series.isnan()).long()}

    def quantiles(self, batch: Tensor) -> Tensor:
        arguments = self._arguments(batch)
        if self.has_head:
            return self.model.forecast(**arguments).forecast
        if self.model.task_name != "reconstruction":
            raise ValueError(
                f"MOMENT set up for {self.model.task_name} has no head to forecast with. "
                "It can be scored, but not steered: pass steer=False to a sweep."
            )
        if batch.shape[1] < self.horizon + 2 * self.patch:
            raise ValueError(
                f"MOMENT drops as many samples as it forecasts, so {batch.shape[1]} are too few "
                f"for a horizon of {self.horizon}."
            )
        return self.model.short_forecast(**arguments, forecast_horizon=self.horizon).forecast

    def for_features(self) -> Self:
        other = super().for_features()
        other._only_embeds = True
        return other

    def call(self, batch: Tensor, readout: Readout) -> Outputs:
        with _one_pass:
            if self._only_embeds:  # the whole series, which a forecast would cut
                return {"behavior": self.model.embed(**self._arguments(batch)).embeddings}
            outputs = super().call(batch, readout)
        del outputs["quantile_width"]
        return outputs

    def valid(self, batch: Tensor) -> Tensor:
        """It masks a patch that has any gap."""
        is_sample = ~self.padded(batch).isnan()
        return reduce(is_sample, "row (patch time) -> row patch", "all", time=self.patch)

    def steered(self, steering: Steering) -> Context:
        method = "forecast" if self.has_head else "short_forecast"

        def forecast(original: Any, *, x_enc: Tensor, **options: Any) -> Any:
            self.check_padded_length(x_enc.shape[-1])
            asked = options.get("forecast_horizon", 1)
            if not self.has_head and (asked - 1) // self.patch != (self.horizon - 1) // self.patch:
                raise ValueError(
                    f"The manifold was fitted with horizon={self.horizon}, not {asked}, "
                    "and the forecast's tokens are part of MOMENT's site."
                )
            with steering.writing():
                return original(x_enc=x_enc, **options)

        return steering.wrapping(self.model, method, forecast)
