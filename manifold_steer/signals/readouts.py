"""What a forecast says: the factors of a sweep, estimated from the forecast alone."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from manifold_steer.signals.parameters import RATE

_SLOPE = "linear_trend_slope"


def read(
    series: Tensor, quantiles: Tensor, levels: Tensor, about: Mapping[str, Any]
) -> dict[str, Tensor]:
    """A forecaster's outputs. All but the forecasts themselves are free of the series' units.

    Args:
        series: the inputs `[row, time]`. Only their mean and deviation are used.
        quantiles: `[row, quantile, step]`, at `levels`.
        about: a sweep's facts, if the concept is one.
    """
    low, median, high = (quantiles[:, (levels - q).abs().argmin()] for q in (0.1, 0.5, 0.9))
    mean = series.nanmean(1, keepdim=True)
    deviation = (series - mean).square().nanmean(1, keepdim=True).sqrt()
    deviation = torch.where(deviation > 0, deviation, 1)
    behavior = (median - mean) / deviation
    return {
        "behavior": behavior,
        "outputs": median,
        "quantiles": quantiles,
        **estimate(behavior.detach(), about),
        "quantile_width": ((high - low) / deviation).mean(1),
    }


def estimate(forecast: Tensor, about: Mapping[str, Any]) -> dict[str, Tensor]:
    """Least squares of a level, a slope and the sweep's sines, on forecasts `[row, step]`.

    "coordinates" `[row, axis]` is there if each swept parameter is a sine's phase, the frequency
    of the only sine, or the slope of a trend under a sine. "level" and the first sine's
    "amplitude" are `[row]`.
    """
    y, sines, swept = forecast.cpu().double(), about.get("sines", {}), about.get("parameters", [])
    if not sines or y.shape[1] <= 2 + 3 * len(sines):
        return {"level": y.mean(1)}
    n = about["length"] + torch.arange(y.shape[1], dtype=torch.float64)  # counted as the input is
    found, (first, *others) = {}, sines
    hz = y.new_tensor([[sine["frequency_hz"] for sine in sines.values()]])
    if f"{first}_frequency_hz" in swept and not others:
        hz = _frequency(y, n)[:, None]
        found[f"{first}_frequency_hz"] = hz[:, 0].log()
    weights, _ = _fit(y, n, hz)
    level, slope = weights[:, 0], weights[:, 1]
    waves = torch.complex(*weights[:, 2:].chunk(2, dim=1))  # [row, sine]
    for name, wave in zip(sines, waves.T, strict=True):
        # A swept part of a circle is a line, so the angle must wrap far from it.
        seam = about.get("middles", {}).get(f"{name}_phase", math.pi) - math.pi
        found[f"{name}_phase"] = (wave.angle() - seam) % math.tau + seam
    amplitude = waves[:, 0].abs()
    # A model scales each series, so what it holds is the slope beside the sine.
    found[_SLOPE] = (
        slope * (about["length"] - 1) * sines[first]["amplitude"] / amplitude.clamp_min(1e-9)
    )
    result = {"amplitude": amplitude, "level": level}
    if found.keys() >= set(swept):
        result["coordinates"] = torch.stack([found[name] for name in swept], -1)
    return result


def _fit(y: Tensor, n: Tensor, hz: Tensor) -> tuple[Tensor, Tensor]:
    """Weights `[..., term]` and squared error `[...]`, for y `[..., step]` and hz `[..., sine]`."""
    angles = math.tau / RATE * hz[..., None, :] * n[:, None]
    line = torch.stack([torch.ones_like(n), n - n.mean()], 1).expand(*angles.shape[:-1], 2)
    terms = torch.cat([line, angles.sin(), angles.cos()], -1)
    ridge = 1e-9 * torch.eye(terms.shape[-1])  # at the Nyquist frequency one term is all zeros
    moments = torch.einsum("...st,...s->...t", terms, y)
    weights = torch.einsum("...ut,...t->...u", (terms.mT @ terms + ridge).inverse(), moments)
    return weights, y.square().sum(-1) - (weights * moments).sum(-1)


def _frequency(y: Tensor, n: Tensor) -> Tensor:
    """The best single sine `[row]` in Hz, from one period a forecast up: a grid, then zooms."""
    step = RATE / len(n) / 4
    candidates = torch.arange(4, 2 * len(n), dtype=torch.float64)[None] * step
    for _ in range(7):
        _, errors = _fit(y[:, None], n, candidates[..., None])
        best = candidates.expand_as(errors).gather(1, errors.argmin(1, keepdim=True))
        step /= 3
        candidates = best + step * torch.arange(-2, 3)
    return best[:, 0]
