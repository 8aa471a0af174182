"""The parts that a signal is summed from, after Aionoscope (arXiv 2607.00956)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from manifold_steer.signals.parameters import EventTime, Frequency, Parameter, Phase

Formula = Callable[..., Tensor]
"""Takes a Window and then each parameter by name, as `[series, 1]`. Gives `[series, time]`."""


@dataclass(frozen=True)
class Window:
    """The clock and the noise that a component's formula reads. See `component` for an example.

    Everything that it gives broadcasts to `[series, time]`.

    Attributes:
        n: The samples' numbers, `[time]`.
        rate: Samples per second, `[series, 1]`.
        draws: How many rows of noise to draw: one for each series, or one that they share.
        generator: The source of that noise.
    """

    n: Tensor
    rate: Tensor
    draws: int
    generator: torch.Generator

    @property
    def t(self) -> Tensor:
        """The time in seconds."""
        return self.n / self.rate

    @property
    def u(self) -> Tensor:
        """The time from 0 to 1 across the window."""
        return self.n / (len(self.n) - 1)

    @property
    def v(self) -> Tensor:
        """The time from -0.5 to 0.5 across the window."""
        return self.u - 0.5

    def cycle(self, frequency_hz: Tensor, phase: Tensor) -> Tensor:
        """How far through a wave's period each sample is, in [0, 1). The phase is in radians."""
        return (frequency_hz * self.t + phase / math.tau) % 1

    def since(self, time_frac: Tensor) -> Tensor:
        """How many samples have passed since an event, which falls on the nearest whole sample."""
        event_sample = (time_frac * (len(self.n) - 1)).round()
        return self.n - event_sample

    def normal(self) -> Tensor:
        """Seeded noise from N(0, 1)."""
        return self._empty_noise().normal_(generator=self.generator)

    def uniform(self) -> Tensor:
        """Seeded noise from U(-1, 1)."""
        return self._empty_noise().uniform_(-1, 1, generator=self.generator)

    def _empty_noise(self) -> Tensor:
        return self.n.new_empty(self.draws, len(self.n))


@dataclass(frozen=True)
class Component:
    """One part of a signal, such as a sine or a trend. The decorator `component` makes one.

    Args:
        name: What the component is called.
        formula: Takes a `Window`, and then each parameter by name as `[series, 1]`.
        parameters: The formula's parameters, by name.
        prefix: What the parameters' labels start with. By default the component's name.

    Example:
        >>> list(sine.labels)
        ['sine_amplitude', 'sine_frequency_hz', 'sine_phase', 'sine_offset']
    """

    name: str
    formula: Formula
    parameters: Mapping[str, Parameter]
    prefix: str | None = None

    @property
    def labels(self) -> dict[str, Parameter]:
        """The parameters, by the names that a `Process` and a `Sweep` know them by."""
        prefix = self.prefix or self.name
        return {f"{prefix}_{name}": parameter for name, parameter in self.parameters.items()}

    def named(self, name: str) -> "Component":
        """Make an independent copy, such as the second sine of a torus.

        Args:
            name: The copy's name, which its labels start with.

        Returns:
            The copy.

        Example:
            >>> "fast_phase" in sine.named("fast").labels
            True
        """
        return replace(self, name=name, prefix=None)


def component(**parameters: Parameter) -> Callable[[Formula], Component]:
    """Turn a formula into a `Component` of the same name.

    Args:
        parameters: The range of each of the formula's arguments after the first, which is a
            `Window`. The formula gets each as `[series, 1]`, and gives `[series, time]`.

    Returns:
        A decorator for the formula.

    Example:
        >>> @component(tau=Parameter(0.1, 0.5))
        ... def decay(window, tau):
        ...     return (-window.t / tau).exp()
        >>> list(decay.labels)
        ['decay_tau']
    """

    def decorate(formula: Formula) -> Component:
        return Component(formula.__name__, formula, parameters)

    return decorate


def _wave_parameters(highest_hz: float) -> dict[str, Parameter]:
    return {
        "amplitude": Parameter(0.2, 1.2),
        "frequency_hz": Frequency(0, highest_hz),
        "phase": Phase(),
        "offset": Parameter(-0.2, 0.2),
    }


# The size of a trend or an event is pinned at 1, since the middle of its range would erase it.
_TREND_SIZE = Parameter(-2, 2, pinned=1)
_EVENT_SIZE = Parameter(-1, 1, pinned=1)
_OFFSET = Parameter(-0.5, 0.5)


@component(c=Parameter(-1, 1, labelled=False))
def constant(window: Window, c: Tensor) -> Tensor:
    return c


@component(std=Parameter(0.02, 0.15))
def gaussian_noise(window: Window, std: Tensor) -> Tensor:
    return std * window.normal()


@component(amplitude=Parameter(0.05, 0.25))
def uniform_noise(window: Window, amplitude: Tensor) -> Tensor:
    return amplitude * window.uniform()


def _random_walk(window: Window, step_std: Tensor) -> Tensor:
    # The walk starts at 0, so the first sample takes no step.
    steps = window.normal() * (window.n > 0)
    return step_std * steps.cumsum(-1)


random_walk_noise = Component(
    "random_walk_noise", _random_walk, {"step_std": Parameter(0.01, 0.08)}, prefix="random_walk"
)


@component(slope=_TREND_SIZE, intercept=_OFFSET)
def linear_trend(window: Window, slope: Tensor, intercept: Tensor) -> Tensor:
    return slope * window.v + intercept


@component(a=Parameter(-4, 4, pinned=1), b=Parameter(-2, 2), c=_OFFSET)
def quadratic_trend(window: Window, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return a * window.v**2 + b * window.v + c


@component(amplitude=_TREND_SIZE, offset=_OFFSET)
def log_trend(window: Window, amplitude: Tensor, offset: Tensor) -> Tensor:
    return amplitude * (window.u + 0.001).log() + offset


@component(
    amplitude=_TREND_SIZE,
    center=Parameter(0.2, 0.8),
    sharpness=Parameter(5, 20, pinned=10),
    offset=_OFFSET,
)
def sigmoid_trend(
    window: Window, amplitude: Tensor, center: Tensor, sharpness: Tensor, offset: Tensor
) -> Tensor:
    return amplitude * (sharpness * (window.u - center)).sigmoid() + offset


@component(**_wave_parameters(highest_hz=225))
def sine(
    window: Window, amplitude: Tensor, frequency_hz: Tensor, phase: Tensor, offset: Tensor
) -> Tensor:
    return amplitude * (math.tau * window.cycle(frequency_hz, phase)).sin() + offset


@component(**_wave_parameters(highest_hz=100))
def sawtooth(
    window: Window, amplitude: Tensor, frequency_hz: Tensor, phase: Tensor, offset: Tensor
) -> Tensor:
    return amplitude * (2 * window.cycle(frequency_hz, phase) - 1) + offset


@component(**_wave_parameters(highest_hz=25), duty_cycle=Parameter(0.1, 0.9))
def square(
    window: Window,
    amplitude: Tensor,
    frequency_hz: Tensor,
    phase: Tensor,
    offset: Tensor,
    duty_cycle: Tensor,
) -> Tensor:
    is_high = window.cycle(frequency_hz, phase) < duty_cycle
    return torch.where(is_high, amplitude, -amplitude) + offset


@component(time_frac=EventTime(), amplitude=Parameter(0.8, 1.2))
def spike(window: Window, time_frac: Tensor, amplitude: Tensor) -> Tensor:
    return amplitude * (window.since(time_frac) == 0)


@component(time_frac=EventTime(), amplitude=_EVENT_SIZE)
def level_change(window: Window, time_frac: Tensor, amplitude: Tensor) -> Tensor:
    return amplitude * (window.since(time_frac) >= 0)


@component(time_frac=EventTime(), amplitude=_EVENT_SIZE, sigma_sec=Parameter(0.01, 0.06))
def gaussian(window: Window, time_frac: Tensor, amplitude: Tensor, sigma_sec: Tensor) -> Tensor:
    deviations = window.since(time_frac) / (window.rate * sigma_sec)
    return amplitude * (-0.5 * deviations**2).exp()


COMPONENTS = (
    constant,
    gaussian_noise,
    uniform_noise,
    random_walk_noise,
    linear_trend,
    quadratic_trend,
    log_trend,
    sigmoid_trend,
    sine,
    sawtooth,
    square,
    spike,
    level_change,
    gaussian,
)
