"""Sweeps whose factor can be read back from a forecast. Periods are in samples.

The examples are noisy, since a model may hold a clean sine far from a noisy one. Further options
are those of `Sweep`.
"""

import math
from typing import Any

from manifold_steer.signals.components import COMPONENTS, sine
from manifold_steer.signals.parameters import RATE
from manifold_steer.signals.process import View
from manifold_steer.signals.sweeps import Sweep


def phase(period: float = 24, **options: Any) -> Sweep:
    """A sine's phase at the series' first sample, in radians."""
    return _sweep("sine_phase", 48, {"sine_frequency_hz": hz(period)}, options)


def frequency(periods: tuple[float, float] = (16, 32), **options: Any) -> Sweep:
    """A sine's frequency. Its coordinate is `math.log(hz(period))`."""
    low, high = sorted(map(hz, periods))
    options = {"ranges": {"sine_frequency_hz": (low, high)}} | options
    # The series' end turns once for each further cycle, and the spline must follow every turn.
    turns = options.get("length", 256) * (high - low) / RATE
    return _sweep("sine_frequency_hz", max(16, math.ceil(16 * turns)), {}, options)


def slope(period: float = 24, **options: Any) -> Sweep:
    """A trend's rise over the series, under a sine: alone, a model's scaling would erase it."""
    return _sweep("linear_trend_slope", 33, {"sine_frequency_hz": hz(period)}, options)


def torus(periods: tuple[float, float] = (48, 12), **options: Any) -> Sweep:
    """The phases of two sines, on the axes "sine_phase" and "second_phase"."""
    first, second = map(hz, periods)
    if first == second:
        raise ValueError(f"A torus needs two different periods, not {periods}.")
    pinned = {"sine_frequency_hz": first, "second_frequency_hz": second}
    options = {"components": [*COMPONENTS, sine.named("second")]} | options
    return _sweep(["sine_phase", "second_phase"], 12, pinned, options)


def hz(period: float) -> float:
    """The frequency of a period in samples."""
    if not 2 < period < math.inf:
        raise ValueError(f"A period is more than 2 samples, not {period}.")
    return RATE / period


def _sweep(names: Any, steps: int, pinned: dict[str, float], options: dict[str, Any]) -> Sweep:
    usual: dict[str, Any] = {"steps": steps, "length": 256, "view": View(noise=0.05)}
    return Sweep(names, **usual | options | {"pinned": pinned | options.get("pinned", {})})
