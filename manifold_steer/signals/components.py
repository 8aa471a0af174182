"""The parts that a signal is summed from, after Aionoscope (arXiv 2607.00956)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from manifold_steer.signals.parameters import EventTime, Frequency, Parameter, Phase


@dataclass(frozen=True)
class Window:
    """What a component's formula reads. Everything broadcasts to `[series, time]`."""

    n: Tensor
    """Sample numbers, `[time]`."""
    rate: Tensor
    """Samples per second, `[series, 1]`."""
    draws: int
    """Rows of noise: one for each series, or one that they share."""
    generator: torch.Generator

    @property
    def t(self) -> Tensor:
        """Seconds."""
        return self.n / self.rate

    @property
    def u(self) -> Tensor:
        """From 0 to 1 across the window."""
        return self.n / (len(self.n) - 1)

    @property
    def v(self) -> Tensor:
        """From -0.5 to 0.5 across the window."""
        return self.u - 0.5

    def cycle(self, frequency_hz: Tensor, phase: Tensor) -> Tensor:
        """How far through its period each sample is, in [0, 1)."""
        return (frequency_hz * self.t + phase / math.tau) % 1

    def since(self, time_frac: Tensor) -> Tensor:
        """Samples since an event, which falls on the nearest whole sample."""
        return self.n - (time_frac * (len(self.n) - 1)).round()

    def normal(self) -> Tensor:
        return self.n.new_empty(self.draws, len(self.n)).normal_(generator=self.generator)

    def uniform(self) -> Tensor:
        """Noise from U(-1, 1)."""
        return self.n.new_empty(self.draws, len(self.n)).uniform_(-1, 1, generator=self.generator)


@dataclass(frozen=True)
class Component:
    """`formula` takes a Window, then each parameter by name as `[series, 1]`."""

    name: str
    formula: Callable[..., Tensor]
    parameters: Mapping[str, Parameter]
    prefix: str | None = None
    """What its parameters' labels start with, if not its name."""

    @property
    def labels(self) -> dict[str, Parameter]:
        return {f"{self.prefix or self.name}_{key}": p for key, p in self.parameters.items()}

    def named(self, name: str) -> "Component":
        """A second, independent copy, such as the other sine of a torus."""
        return replace(self, name=name, prefix=None)


def component(**parameters: Parameter) -> Callable[[Callable[..., Tensor]], Component]:
    """Decorate a formula to make it a Component of the same name."""
    return lambda formula: Component(formula.__name__, formula, parameters)


def _wave(highest_hz: float) -> dict[str, Parameter]:
    return {
        "amplitude": Parameter(0.2, 1.2),
        "frequency_hz": Frequency(0, highest_hz),
        "phase": Phase(),
        "offset": Parameter(-0.2, 0.2),
    }


_OFFSET = Parameter(-0.5, 0.5)
_GAIN = Parameter(-2, 2, pinned=1)
_HEIGHT = Parameter(-1, 1, pinned=1)


@component(c=Parameter(-1, 1, labelled=False))
def constant(w: Window, c: Tensor) -> Tensor:
    return c


@component(std=Parameter(0.02, 0.15))
def gaussian_noise(w: Window, std: Tensor) -> Tensor:
    return std * w.normal()


@component(amplitude=Parameter(0.05, 0.25))
def uniform_noise(w: Window, amplitude: Tensor) -> Tensor:
    return amplitude * w.uniform()


def _walk(w: Window, step_std: Tensor) -> Tensor:
    return step_std * (w.normal() * (w.n > 0)).cumsum(-1)


random_walk_noise = Component(
    "random_walk_noise", _walk, {"step_std": Parameter(0.01, 0.08)}, prefix="random_walk"
)


@component(slope=_GAIN, intercept=_OFFSET)
def linear_trend(w: Window, slope: Tensor, intercept: Tensor) -> Tensor:
    return slope * w.v + intercept


@component(a=Parameter(-4, 4, pinned=1), b=Parameter(-2, 2), c=_OFFSET)
def quadratic_trend(w: Window, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return a * w.v**2 + b * w.v + c


@component(amplitude=_GAIN, offset=_OFFSET)
def log_trend(w: Window, amplitude: Tensor, offset: Tensor) -> Tensor:
    return amplitude * (w.u + 0.001).log() + offset


@component(
    amplitude=_GAIN,
    center=Parameter(0.2, 0.8),
    sharpness=Parameter(5, 20, pinned=10),
    offset=_OFFSET,
)
def sigmoid_trend(
    w: Window, amplitude: Tensor, center: Tensor, sharpness: Tensor, offset: Tensor
) -> Tensor:
    return amplitude * (sharpness * (w.u - center)).sigmoid() + offset


@component(**_wave(225))
def sine(w: Window, amplitude: Tensor, offset: Tensor, **timing: Tensor) -> Tensor:
    return amplitude * (math.tau * w.cycle(**timing)).sin() + offset


@component(**_wave(100))
def sawtooth(w: Window, amplitude: Tensor, offset: Tensor, **timing: Tensor) -> Tensor:
    return amplitude * (2 * w.cycle(**timing) - 1) + offset


@component(**_wave(25), duty_cycle=Parameter(0.1, 0.9))
def square(
    w: Window, amplitude: Tensor, offset: Tensor, duty_cycle: Tensor, **timing: Tensor
) -> Tensor:
    return torch.where(w.cycle(**timing) < duty_cycle, amplitude, -amplitude) + offset


@component(time_frac=EventTime(), amplitude=Parameter(0.8, 1.2))
def spike(w: Window, time_frac: Tensor, amplitude: Tensor) -> Tensor:
    return amplitude * (w.since(time_frac) == 0)


@component(time_frac=EventTime(), amplitude=_HEIGHT)
def level_change(w: Window, time_frac: Tensor, amplitude: Tensor) -> Tensor:
    return amplitude * (w.since(time_frac) >= 0)


@component(time_frac=EventTime(), amplitude=_HEIGHT, sigma_sec=Parameter(0.01, 0.06))
def gaussian(w: Window, time_frac: Tensor, amplitude: Tensor, sigma_sec: Tensor) -> Tensor:
    return amplitude * (-0.5 * (w.since(time_frac) / (w.rate * sigma_sec)) ** 2).exp()


COMPONENTS = (
    *(constant, gaussian_noise, uniform_noise, random_walk_noise),
    *(linear_trend, quadratic_trend, log_trend, sigmoid_trend),
    *(sine, sawtooth, square),
    *(spike, level_change, gaussian),
)
