"""Chronos-3, as its pipeline or as the inner model."""

from collections.abc import Callable
from typing import Any

import torch
from chronos.chronos3 import Chronos3Model, Chronos3Output, Chronos3Pipeline
from torch import Tensor, nn

from manifold_steer.running.adapter import Adapter
from manifold_steer_adapters import hooks
from manifold_steer_adapters.forecasters.chronos import Chronos2
from manifold_steer_adapters.forecasters.forecaster import Steering, unwrapped
from manifold_steer_adapters.module import Context

# A model that was trained with text always starts with a task, a text and a frame token.
_TEXT_TOKENS = 3


def adapt(model: Any, **options: Any) -> Adapter:
    return Chronos3(unwrapped(model, Chronos3Pipeline, Chronos3Model), **options)


class Chronos3(Chronos2):
    """Its tokens are those of Chronos-2, perhaps after three for text."""

    model: Any
    single_series_advice = "with no covariates. For several series, pass cross_learning=False"

    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__(model, **options)
        self.leading_tokens = 0 if model.text_config is None else _TEXT_TOKENS

    def quantiles(self, batch: Tensor) -> Tensor:
        # The model's `forward` would run its last block on the forecast's tokens alone.
        hidden_states, embedding = self.model.encode(batch, **self.site_arguments)
        return self.model.decode(hidden_states, embedding).quantile_preds

    def valid(self, batch: Tensor) -> Tensor:
        return nn.functional.pad(super().valid(batch), (self.leading_tokens, 0), value=False)

    def steered(self, steering: Steering) -> Context:
        def encode_every_token(encode: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            return encode(*args, **kwargs | {"num_output_positions": None})

        every_token = hooks.wrapping(self.model, "encode", encode_every_token)
        return hooks.together([every_token, super().steered(steering)])

    def steered_pass(
        self,
        steering: Steering,
        forward: Callable[..., Any],
        context: Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """The pipeline also forecasts altered copies of a series, for which no write is known.

        Those that it makes by default are answered from the steered forecast of the series itself.
        """
        if kwargs.get("text") is not None:
            raise ValueError("A forecast that is conditioned on text cannot be steered.")
        factor = Chronos3Pipeline.upsampling_factor
        if context.shape[1] != self.length and _repeats_each_sample(context, factor):
            output = self.steered_pass(steering, forward, context[:, ::factor], *args, **kwargs)
            return Chronos3Output(quantile_preds=output.quantile_preds.repeat_interleave(factor, 2))

        state = steering.state
        if hasattr(state, "series") and _has_differences_of(context, state.series):
            raise ValueError("A steered forecast needs trend_differencing=False.")
        unmirrored = getattr(state, "unmirrored", None)
        if unmirrored is not None and _is_same(context, -state.series):
            state.series, state.steps_done, state.unmirrored = context, unmirrored.shape[2], None
            return Chronos3Output(quantile_preds=-unmirrored.flip(1))

        output = super().steered_pass(steering, forward, context, *args, **kwargs)
        if state.series is context:  # this was the steered pass, and not one that continues it
            state.unmirrored = output.quantile_preds.clone()
        return output


def _is_same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and torch.equal(a.nan_to_num(), b.nan_to_num())


def _repeats_each_sample(context: Tensor, times: int) -> bool:
    return _is_same(context, context[:, ::times].repeat_interleave(times, dim=1))


def _has_differences_of(context: Tensor, series: Tensor) -> bool:
    """Whether the context's first row is the differences of a series, or of its negation."""
    if context.shape[1] != series.shape[1] or not context[0, 0].isnan():
        return False
    return any(_is_same(context[0, 1:].abs(), row.diff().abs()) for row in series)
