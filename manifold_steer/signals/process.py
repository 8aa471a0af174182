"""A process draws a latent state and a view renders it. Labels are read from that same state."""

import difflib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manifold_steer.signals.components import COMPONENTS, Component, Window
from manifold_steer.signals.parameters import RATE, Parameter


def child_seed(seed: int, *path: int) -> int:
    """Hash a seed with a position, so that nearby seeds share no part of their streams."""
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0])


class Process:
    """Series of one length, each the sum of some of the components."""

    def __init__(
        self,
        length: int = 5000,
        components: Sequence[Component] = COMPONENTS,
        *,
        device: torch.device | str = "cpu",
    ) -> None:
        if length < 2:
            raise ValueError(f"A series needs a length of at least 2, not {length}.")
        self.length, self.components, self.device = length, tuple(components), torch.device(device)
        # A long, fast wave runs to thousands of cycles, where float32 blurs its phase.
        self.dtype = torch.float32 if self.device.type == "mps" else torch.float64
        self.parameters = {name: p for c in components for name, p in c.labels.items()}
        self.component_names = [c.name for c in components]
        self.parameter_names = [name for name, p in self.parameters.items() if p.labelled]
        labels = sum(len(c.parameters) for c in components)
        if len(set(self.component_names)) < len(components) or len(self.parameters) < labels:
            raise ValueError('Two components share a name: tell them apart with .named("other").')

    def parameter(self, name: str) -> Parameter:
        """Look a parameter up, and check that this length leaves it a range."""
        if name not in self.parameters:
            close = difflib.get_close_matches(name, self.parameters) or self.parameters
            raise ValueError(f"Unknown parameter {name!r}. Choose from: {', '.join(close)}.")
        low, high = self.parameters[name].bounds(self.length)
        if not low < high:
            raise ValueError(
                f"At length {self.length}, {name} has the empty range [{low:g}, {high:g}]."
            )
        return self.parameters[name]

    def draw(self, count: int, k: int = 1, *, seed: int = 0) -> "State":
        """Series of exactly k components each, with every subset equally likely."""
        if not 1 <= k <= len(self.components):
            raise ValueError(f"k must be from 1 to {len(self.components)} components, not {k}.")
        if count < 1:
            raise ValueError(f"count must be at least 1, not {count}.")
        # Drawn on the CPU, so that a seed gives the same labels on every device.
        rng = np.random.default_rng(seed)
        present = torch.from_numpy(rng.random((count, len(self.components))).argsort(1) < k)
        values = {
            name: self.parameter(name).draw(torch.from_numpy(rng.random(count)), self.length)
            for name in self.parameters
        }
        return self._state(present, values, seed, shared_noise=False)

    def stream(
        self, size: int = 256, k: int = 1, *, seed: int = 0, batches: int | None = None
    ) -> Iterator["State"]:
        """Batches that the seed alone determines; without `batches`, endless."""
        for batch in itertools.islice(itertools.count(), batches):
            yield self.draw(size, k, seed=child_seed(seed, batch))

    def pin(self, values: Mapping[str, float | Tensor], *, seed: int = 0) -> "State":
        """Series with the given values, each one number or `[series]`.

        Naming a parameter turns its component on; that component's others take their pinned
        values. Noise components use one draw for all series, so only the given values vary.
        """
        given = {}
        for name, value in values.items():
            self.parameter(name)
            given[name] = torch.as_tensor(value, dtype=torch.float64, device="cpu").reshape(-1)
            if not given[name].isfinite().all():
                raise ValueError(f"The value of {name} is not finite.")
        sizes = {len(value) for value in given.values()}
        if not sizes or 0 in sizes or len(sizes - {1}) > 1:
            raise ValueError("Give at least one parameter, and as many values for each (or one).")
        on = [not given.keys().isdisjoint(c.labels) for c in self.components]
        for c in itertools.compress(self.components, on):
            for name in c.labels.keys() - given.keys():
                pinned = self.parameter(name).pin(self.length)
                given[name] = torch.tensor([pinned], dtype=torch.float64)
        return self._state(torch.tensor(on).repeat(max(sizes), 1), given, seed, shared_noise=True)

    def _state(
        self, present: Tensor, values: dict[str, Tensor], seed: int, shared_noise: bool
    ) -> "State":
        masked = {
            name: torch.where(on, values.get(name, math.nan), math.nan).to(self.device, self.dtype)
            for c, on in zip(self.components, present.T, strict=True)
            for name in c.labels
        }
        return State(self, present.to(self.device), masked, seed, shared_noise)


@dataclass(frozen=True, eq=False)
class State:
    """All that determines a batch of series before they are observed."""

    process: Process
    present: Tensor
    """Booleans `[series, component]`, in the order of `process.component_names`."""
    values: dict[str, Tensor]
    """`[series]` for each parameter, in physical units; NaN where its component is off."""
    seed: int
    """Of the noise components' draws."""
    shared_noise: bool

    @property
    def parameters(self) -> Tensor:
        """The labels `[series, parameter]`, in the order of `process.parameter_names`."""
        return torch.stack([self.values[name] for name in self.process.parameter_names], -1)

    def render(self) -> Tensor:
        """The series with no nuisance, float32 `[series, time]`."""
        return View().render(self)


@dataclass(frozen=True)
class View:
    """How a state is observed. Nuisance changes the series and never its labels."""

    noise: float = 0.0
    """The standard deviation of added white noise."""
    rates: tuple[float, float] = (RATE, RATE)
    """Each series is sampled at a rate drawn uniformly from this range, in Hz."""
    missing: float = 0.0
    """The chance that a sample is NaN."""

    def __post_init__(self) -> None:
        if not 0 <= self.noise < math.inf:
            raise ValueError(f"noise is a standard deviation, so it cannot be {self.noise}.")
        if not 0 < self.rates[0] <= self.rates[1] < math.inf:
            raise ValueError(f"rates must be a positive range (low, high), not {self.rates}.")
        if not 0 <= self.missing < 1:
            raise ValueError(f"missing is a share in [0, 1), so it cannot be {self.missing}.")

    def render(self, state: State, *, seed: int | None = None) -> Tensor:
        """Float32 `[series, time]`. A `seed` gives other nuisance on the same state."""
        process = state.process
        own = torch.Generator(process.device).manual_seed(child_seed(state.seed, 0))
        nuisance = torch.Generator(process.device)
        nuisance.manual_seed(child_seed(state.seed if seed is None else seed, 1))

        n = torch.arange(process.length, dtype=process.dtype, device=process.device)
        series = n.new_zeros(len(state.present), len(n))
        rate = n.new_empty(len(series), 1).uniform_(*self.rates, generator=nuisance)
        for c, on in zip(process.components, state.present.T, strict=True):
            if count := int(on.sum()):
                window = Window(n, rate[on], 1 if state.shared_noise else count, own)
                values = (state.values[name][on, None] for name in c.labels)
                series[on] += c.formula(window, **dict(zip(c.parameters, values, strict=True)))

        if self.noise:
            series += torch.empty_like(series).normal_(0, self.noise, generator=nuisance)
        if self.missing:
            series[torch.empty_like(series).uniform_(generator=nuisance) < self.missing] = math.nan
        return series.float()
