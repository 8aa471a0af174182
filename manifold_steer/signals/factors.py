"""Sweeps whose factor can be read back from a forecast. Periods are in samples.

By default the series have 256 samples and noise of 0.05, since a model may hold a clean sine far
from a noisy one.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypedDict, Unpack

import torch

from manifold_steer.signals.components import COMPONENTS, Component, sine
from manifold_steer.signals.parameters import RATE
from manifold_steer.signals.process import View
from manifold_steer.signals.sweeps import Range, Sweep

_LENGTH = 256
_VIEW = View(noise=0.05)
_STEPS_A_TURN = 16


class SweepOptions(TypedDict, total=False):
    """The keyword arguments of `Sweep`, which describes them."""

    steps: int | Sequence[int] | None
    length: int
    pinned: Mapping[str, float]
    ranges: Mapping[str, Range]
    repeats: int
    view: View
    components: Sequence[Component]
    seed: int
    device: torch.device | str


def phase(period: float = 24, **options: Unpack[SweepOptions]) -> Sweep:
    """Sweep a sine's phase round its circle, in 48 steps.

    Args:
        period: The sine's period in samples.
        options: Those of `Sweep`.

    Returns:
        A sweep whose coordinate is the phase at the series' first sample, in radians.

    Example:
        >>> phase(period=12, length=128).series.shape
        torch.Size([48, 128])
    """
    options.setdefault("steps", 48)
    return _sweep(["sine_phase"], {"sine_frequency_hz": hz(period)}, options)


def frequency(periods: tuple[float, float] = (16, 32), **options: Unpack[SweepOptions]) -> Sweep:
    """Sweep a sine's frequency.

    Args:
        periods: The periods at the two ends of the sweep, in samples.
        options: Those of `Sweep`.

    Returns:
        A sweep whose coordinate is `math.log(hz(period))`.

    Example:
        >>> frequency(periods=(20, 25)).kinds
        ('line',)
    """
    low, high = sorted(hz(period) for period in periods)
    options.setdefault("ranges", {"sine_frequency_hz": (low, high)})
    # The series' end turns once for each further cycle, and the spline must follow every turn.
    turns = options.get("length", _LENGTH) * (high - low) / RATE
    options.setdefault("steps", math.ceil(_STEPS_A_TURN * max(turns, 1)))
    return _sweep(["sine_frequency_hz"], {}, options)


def slope(period: float = 24, **options: Unpack[SweepOptions]) -> Sweep:
    """Sweep a trend's slope under a sine, in 33 steps.

    A model scales each series, which would erase the slope of a trend that stood alone.

    Args:
        period: The sine's period in samples.
        options: Those of `Sweep`.

    Returns:
        A sweep whose coordinate is the trend's rise over the whole series, from -2 to 2.

    Example:
        >>> slope(steps=5).coordinates.flatten().tolist()
        [-2.0, -1.0, 0.0, 1.0, 2.0]
    """
    options.setdefault("steps", 33)
    return _sweep(["linear_trend_slope"], {"sine_frequency_hz": hz(period)}, options)


def torus(periods: tuple[float, float] = (48, 12), **options: Unpack[SweepOptions]) -> Sweep:
    """Sweep the phases of two sines, in 12 steps each.

    Args:
        periods: The two sines' periods in samples.
        options: Those of `Sweep`.

    Returns:
        A sweep with the axes "sine_phase" and "second_phase", in radians.

    Example:
        >>> torus().coordinates.shape
        torch.Size([144, 2])
    """
    first, second = (hz(period) for period in periods)
    if first == second:
        raise ValueError(f"A torus needs two different periods, not {periods}.")
    options.setdefault("steps", 12)
    options.setdefault("components", [*COMPONENTS, sine.named("second")])
    pinned = {"sine_frequency_hz": first, "second_frequency_hz": second}
    return _sweep(["sine_phase", "second_phase"], pinned, options)


def hz(period: float) -> float:
    """Turn a period into a frequency.

    Args:
        period: In samples, and more than 2.

    Returns:
        The frequency in Hz, at the signals' 500 samples a second.

    Example:
        >>> hz(25)
        20.0
    """
    if not 2 < period < math.inf:
        raise ValueError(f"A period is more than 2 samples, not {period}.")
    return RATE / period


def _sweep(names: list[str], pinned: dict[str, float], options: SweepOptions) -> Sweep:
    options.setdefault("length", _LENGTH)
    options.setdefault("view", _VIEW)
    options["pinned"] = {**pinned, **options.get("pinned", {})}
    return Sweep(names, **options)
