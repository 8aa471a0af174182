"""TimesFM 2.5, as its wrapper or as the inner module."""

import math
from typing import Any

import numpy as np
import torch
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
            reach=model.o,
            **options,
        )

    def quantiles(self, batch: Tensor) -> Tensor:
        """As the model's `decode`, which allows no gradients, after the wrapper's gap filling."""
        rows = [base.strip_leading_nans(row) for row in batch.cpu().numpy().copy()]
        length = batch.shape[1] + -batch.shape[1] % self.patch
        filled = [
            np.pad(base.linear_interpolation(row), (length - len(row), 0), constant_values=np.nan)
            for row in rows
        ]
        patches = torch.tensor(np.stack(filled)).to(batch).unflatten(1, (-1, self.patch))
        masks, patches = patches.isnan(), patches.nan_to_num()
        running = [(batch.new_zeros(len(batch)),) * 3]
        for patch, mask in zip(patches.unbind(1), masks.unbind(1), strict=True):
            running.append(update_running_stats(*running[-1], patch, mask)[0])
        _, mean, deviation = (torch.stack(x, 1) for x in zip(*running[1:], strict=True))
        scaled = torch.where(masks, 0.0, revin(patches, mean, deviation))
        weight = next(self.model.parameters())
        h = self.model.tokenizer(torch.cat([scaled, masks], -1).to(weight))
        for block in self.blocks:
            h, _ = block(h, masks[..., -1], None)
        last = self.model.output_projection_point(h[:, -1]).float()
        steps = revin(last, mean[:, -1], deviation[:, -1], reverse=True)
        return steps.unflatten(1, (self.model.o, -1))[..., 1:].mT  # the first is the mean

    def valid(self, batch: Tensor) -> Tensor:
        return self.observed(batch).cumsum(1) > 0  # a gap is filled unless it leads

    def steered(self, steering: Steering) -> Context:
        """The wrapper averages its forecast with minus that of the negated series.

        No write is known for that one, so it is answered with the mirror of the steered forecast.
        """

        def decode(inner: Any, horizon: int, inputs: Tensor, masks: Tensor) -> Any:
            last = vars(steering.state).pop("last", None)
            if last and torch.equal(inputs, -last[0]):
                return tuple(x if x is None else _mirrored(x) for x in last[1])
            lengths = (~masks).sum(1)
            real = (lengths > 3) | inputs.any(1)  # the wrapper fills a batch up with [0, 0, 0]
            tokens = math.ceil(lengths.max() / self.patch)
            for length in lengths[real].tolist():
                self.check_length(length)

            def unpadded(write: Write, h: Tensor) -> Tensor:
                h = h.clone()
                h[real, -tokens:] = write(h[real, -tokens:])
                return h

            with steering.writing(unpadded):
                first, spread, later = inner(self.model.o, inputs, masks)
            if horizon > self.model.o:  # go on from the forecast alone; see Forecaster.steered
                median = first[:, -1, :, self.model.aridx]
                second, _, rest = inner(horizon - self.model.o, median, median.isnan())
                later = second[:, -1:] if rest is None else torch.cat([second[:, -1:], rest], 1)
            outputs = first, spread, later
            steering.state.last = inputs, outputs
            return outputs

        return steering.wrapping(self.model, "decode", decode)


def _mirrored(forecast: Tensor) -> Tensor:
    """`[..., mean and quantiles]` of the negated series."""
    return -torch.cat([forecast[..., :1], forecast[..., 1:].flip(-1)], -1)
