"""What a forecast says: the factors of a sweep, estimated from the forecast alone."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from einops import einsum
from torch import Tensor

from manifold_steer.signals.parameters import RATE

_CANDIDATES_A_CYCLE = 4
"""The first frequencies tried lie a quarter of a cycle apart, over the whole forecast."""
_SEARCH_ROUNDS = 7
_ZOOM = 3


def read(
    series: Tensor, quantiles: Tensor, levels: Tensor, about: Mapping[str, Any]
) -> dict[str, Tensor]:
    """A forecaster's outputs. All but the forecasts themselves are free of the series' units.

    Args:
        series: The inputs `[row, time]`. Only their mean and deviation are used.
        quantiles: The forecasts `[row, quantile, step]`.
        levels: The level of each quantile.
        about: A sweep's `about`, or an empty mapping if the concept is not a sweep.

    Returns:
        "outputs", the median forecast; "behavior", the same in the input's deviations from its
        mean; "quantiles"; "quantile_width", from the 10% to the 90% level; and what `estimate`
        gives.
    """

    def quantile_near(level: float) -> Tensor:
        return quantiles[:, (levels - level).abs().argmin()]

    mean = series.nanmean(1, keepdim=True)
    deviation = (series - mean).square().nanmean(1, keepdim=True).sqrt()
    deviation = torch.where(deviation > 0, deviation, 1)
    median = quantile_near(0.5)
    behavior = (median - mean) / deviation
    width = (quantile_near(0.9) - quantile_near(0.1)) / deviation
    return {
        "behavior": behavior,
        "outputs": median,
        "quantiles": quantiles,
        **estimate(behavior.detach(), about),
        "quantile_width": width.mean(1),
    }


def estimate(forecast: Tensor, about: Mapping[str, Any]) -> dict[str, Tensor]:
    """Read a sweep's factors from forecasts, by least squares of a level, a slope and its sines.

    Args:
        forecast: `[row, step]`, each row continuing one of the sweep's series.
        about: The sweep's `about`.

    Returns:
        "level" `[row]`. If the sweep has a sine and the forecast is long enough to fit it, also the
        first sine's "amplitude" `[row]`. And "coordinates" `[row, axis]`, if each swept parameter
        is a sine's phase, the frequency of the only sine, or the slope of a trend under a sine.

    Example:
        >>> sweep = ms.signals.factors.phase(length=256)
        >>> longer = ms.signals.factors.phase(length=304).at(1.0, view=ms.signals.View())
        >>> estimate(longer[:, 256:], sweep.about)["coordinates"].round(decimals=3).item()
        1.0
    """
    forecast = forecast.cpu().double()
    sines, swept = about.get("sines", {}), about.get("parameters", [])
    unknown_count = 2 + 3 * len(sines)
    if not sines or forecast.shape[1] <= unknown_count:
        return {"level": forecast.mean(1)}

    # The forecast's samples are numbered on from the input's, so that phases mean the same in both.
    samples = about["length"] + torch.arange(forecast.shape[1], dtype=torch.float64, device="cpu")
    first_sine = next(iter(sines))
    found = {}
    if len(sines) == 1 and f"{first_sine}_frequency_hz" in swept:
        best_frequency = _best_frequency(forecast, samples)
        found[f"{first_sine}_frequency_hz"] = best_frequency.log()
        frequencies = best_frequency[:, None]
    else:
        frequencies = forecast.new_tensor([[sine["frequency_hz"] for sine in sines.values()]])

    weights, _ = _least_squares(forecast, samples, frequencies)
    level, slope = weights[:, 0], weights[:, 1]
    sine_weights, cosine_weights = weights[:, 2:].chunk(2, dim=1)
    waves = torch.complex(sine_weights, cosine_weights)  # [row, sine]
    for name, wave in zip(sines, waves.T, strict=True):
        # A swept part of a circle is a line, so the angle must wrap far from its middle.
        middle = about.get("middles", {}).get(f"{name}_phase", math.pi)
        seam = middle - math.pi
        found[f"{name}_phase"] = (wave.angle() - seam) % math.tau + seam

    # A model scales each series, so what it holds is the slope in proportion to the sine.
    amplitude = waves[:, 0].abs()
    rise = slope * (about["length"] - 1)
    true_amplitude = sines[first_sine]["amplitude"]
    found["linear_trend_slope"] = rise * true_amplitude / amplitude.clamp_min(1e-9)

    result = {"amplitude": amplitude, "level": level}
    if all(name in found for name in swept):
        result["coordinates"] = torch.stack([found[name] for name in swept], dim=-1)
    return result


def _least_squares(forecast: Tensor, samples: Tensor, frequencies: Tensor) -> tuple[Tensor, Tensor]:
    """Fit forecasts `[..., step]` with a line and with waves of frequencies `[..., sine]` in Hz.

    It gives the weights `[..., term]` of the level, the slope, the sines and the cosines, and the
    squared error `[...]`.
    """
    angles = math.tau / RATE * frequencies[..., None, :] * samples[:, None]  # [..., step, sine]
    line = torch.stack([torch.ones_like(samples), samples - samples.mean()], dim=1)
    terms = torch.cat([line.expand(*angles.shape[:-1], 2), angles.sin(), angles.cos()], dim=-1)

    # At the Nyquist frequency one term is all zeros, so the equations need a ridge.
    ridge = 1e-9 * torch.eye(terms.shape[-1], dtype=terms.dtype, device=terms.device)
    inverse = (terms.mT @ terms + ridge).inverse()
    moments = einsum(terms, forecast, "... step term, ... step -> ... term")
    weights = einsum(inverse, moments, "... term other, ... other -> ... term")
    return weights, forecast.square().sum(-1) - (weights * moments).sum(-1)


def _best_frequency(forecast: Tensor, samples: Tensor) -> Tensor:
    """The frequency `[row]` in Hz of the sine that fits best: a grid first, and then finer ones.

    The grid runs from one cycle in the whole forecast up to the Nyquist frequency.
    """
    spacing = RATE / len(samples) / _CANDIDATES_A_CYCLE
    nyquist_step = _CANDIDATES_A_CYCLE * len(samples) // 2
    candidates = spacing * forecast.new_tensor([range(_CANDIDATES_A_CYCLE, nyquist_step)])
    around_best = forecast.new_tensor([-2, -1, 0, 1, 2])
    for _ in range(_SEARCH_ROUNDS):
        _, errors = _least_squares(forecast[:, None], samples, candidates[..., None])
        best = candidates.expand_as(errors).gather(1, errors.argmin(1, keepdim=True))
        spacing /= _ZOOM
        candidates = best + spacing * around_best
    return best[:, 0]
