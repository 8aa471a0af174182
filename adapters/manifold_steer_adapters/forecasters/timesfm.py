"""TimesFM 2.5, as its wrapper or as the inner module."""

import math
from typing import Any

import numpy as np
import torch
from einops import rearrange
from timesfm.timesfm_2p5 import timesfm_2p5_base as base
from timesfm.timesfm_2p5.timesfm_2p5_torch import (
    TimesFM_2p5_200M_torch,
    TimesFM_2p5_200M_torch_module,
)
from timesfm.torch.util import revin, update_running_stats
from torch import Tensor

from manifold_steer.running.adapter import Adapter
from manifold_steer_adapters.forecasters.forecaster import Forecaster, Steering, Write, unwrapped
from manifold_steer_adapters.module import Context


def load(name: str, device: str) -> Any:
    wrapper = TimesFM_2p5_200M_torch.from_pretrained(name, torch_compile=False)
    wrapper.model.to(device).device = torch.device(device)
    return wrapper


def adapt(model: Any, **options: Any) -> Adapter:
    inner = unwrapped(model, TimesFM_2p5_200M_torch, TimesFM_2p5_200M_torch_module)
    return TimesFM(inner, **options)


class TimesFM(Forecaster):
    """Its tokens are the patches. Each is scaled by the mean and deviation of the series so far."""

    model: Any

    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__(
            model,
            model.stacked_xf,
            name="TimesFM 2.5",
            width=model.md,
            levels=model.config.quantiles,
            patch=model.p,
            context=model.config.context_limit,
            max_horizon=model.o,
            **options,
        )

    def quantiles(self, batch: Tensor) -> Tensor:
        """As the model's `decode`, which allows no gradients, after the wrapper's gap filling."""
        series = self.padded(_with_gaps_filled(batch))
        patches = rearrange(series, "row (patch time) -> row patch time", time=self.patch)
        masks = patches.isnan()
        patches = patches.nan_to_num()
        means, deviations = _running_statistics(patches, masks)
        scaled = torch.where(masks, 0.0, revin(patches, means, deviations))

        hidden = self.model.tokenizer(self.placed(torch.cat([scaled, masks], dim=-1)))
        for block in self.blocks:
            hidden, _ = block(hidden, masks[..., -1], None)
        last = self.model.output_projection_point(hidden[:, -1]).float()
        steps = revin(last, means[:, -1], deviations[:, -1], reverse=True)
        outputs = rearrange(steps, "row (step output) -> row output step", step=self.model.o)
        return outputs[:, 1:]  # the first is the mean

    def valid(self, batch: Tensor) -> Tensor:
        return self.observed(batch).cumsum(1) > 0  # a gap is filled unless it leads

    def steered(self, steering: Steering) -> Context:
        """The wrapper averages its forecast with minus that of the negated series.

        No write is known for that one, so it is answered with the mirror of the steered forecast.
        """

        def decode(original: Any, horizon: int, inputs: Tensor, masks: Tensor) -> Any:
            last_inputs, last_outputs = vars(steering.state).pop("last", (None, ()))
            if last_inputs is not None and torch.equal(inputs, -last_inputs):
                return tuple(None if x is None else _mirrored(x) for x in last_outputs)

            lengths = (~masks).sum(dim=1)
            # The wrapper fills up a batch with the series [0, 0, 0].
            is_real = (lengths > 3) | inputs.any(dim=1)
            tokens = math.ceil(lengths.max() / self.patch)
            for length in lengths[is_real].tolist():
                self.check_length(length)

            def past_the_padding(write: Write, activations: Tensor) -> Tensor:
                written = activations.clone()
                written[is_real, -tokens:] = write(activations[is_real, -tokens:])
                return written

            one_pass = self.model.o
            with steering.writing(past_the_padding):
                first, spread, later = original(one_pass, inputs, masks)
            if horizon > one_pass:  # go on from the forecast alone; see Forecaster.steered
                median = first[:, -1, :, self.model.aridx]
                second, _, rest = original(horizon - one_pass, median, median.isnan())
                later = second[:, -1:]
                if rest is not None:
                    later = torch.cat([later, rest], dim=1)
            outputs = first, spread, later
            steering.state.last = inputs, outputs
            return outputs

        return steering.wrapping(self.model, "decode", decode)


def _with_gaps_filled(batch: Tensor) -> Tensor:
    """Series `[row, time]` with each gap interpolated, but for those at the start."""
    filled = [base.linear_interpolation(row) for row in batch.cpu().numpy().copy()]
    is_leading = batch.isfinite().cumsum(dim=1) == 0
    return torch.tensor(np.stack(filled)).to(batch).masked_fill(is_leading, torch.nan)


def _running_statistics(patches: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the deviation `[row, patch]` of each series, up to the end of each patch."""
    count = mean = deviation = patches.new_zeros(len(patches))
    means, deviations = [], []
    for patch, mask in zip(patches.unbind(dim=1), masks.unbind(dim=1), strict=True):
        (count, mean, deviation), _ = update_running_stats(count, mean, deviation, patch, mask)
        means.append(mean)
        deviations.append(deviation)
    return torch.stack(means, dim=1), torch.stack(deviations, dim=1)


def _mirrored(forecast: Tensor) -> Tensor:
    """`[..., mean and quantiles]` of the negated series."""
    return -torch.cat([forecast[..., :1], forecast[..., 1:].flip(-1)], -1)
