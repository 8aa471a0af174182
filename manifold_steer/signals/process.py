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

# A state's seed gives separate streams to its noise components and to a view's nuisance.
_COMPONENT_STREAM, _NUISANCE_STREAM = 0, 1


class UnknownParameter(ValueError):
    """No component of a process has a parameter of this name."""


def child_seed(seed: int, *path: int) -> int:
    """Hash a seed with a position, so that nearby seeds share no part of their streams."""
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0])


class Process:
    """A source of series of one length, each the sum of some of the components.

    Args:
        length: The number of samples in each series.
        components: Those to choose from.
        device: Where series are rendered.

    Attributes:
        component_names: The columns of `State.present`.
        parameter_names: The columns of `State.parameters`.
        parameters: Every parameter by name, with those that are not labels.

    Example:
        >>> Process(length=512).draw(8, k=2).render().shape
        torch.Size([8, 512])
    """

    def __init__(
        self,
        length: int = 5000,
        components: Sequence[Component] = COMPONENTS,
        *,
        device: torch.device | str = "cpu",
    ) -> None:
        if length < 2:
            raise ValueError(f"A series needs a length of at least 2, not {length}.")
        self.length = length
        self.components = tuple(components)
        self.device = torch.device(device)
        # A long, fast wave runs to thousands of cycles, where float32 blurs its phase. Apple's GPUs
        # have nothing better.
        self.dtype = torch.float32 if self.device.type == "mps" else torch.float64

        self.component_names = [component.name for component in components]
        self.parameters: dict[str, Parameter] = {}
        for component in components:
            name_is_taken = self.component_names.count(component.name) > 1
            if name_is_taken or self.parameters.keys() & component.labels.keys():
                raise ValueError(
                    'Two components share a name: tell them apart with .named("other").'
                )
            self.parameters |= component.labels
        self.parameter_names = [
            name for name, parameter in self.parameters.items() if parameter.labelled
        ]

    def parameter(self, name: str) -> Parameter:
        """Look a parameter up by name, and check that this length leaves it a range."""
        if name not in self.parameters:
            choices = difflib.get_close_matches(name, self.parameters) or self.parameters
            raise UnknownParameter(
                f"Unknown parameter {name!r}. Choose from: {', '.join(choices)}."
            )
        low, high = self.parameters[name].bounds(self.length)
        if not low < high:
            raise ValueError(
                f"At length {self.length}, {name} has the empty range [{low:g}, {high:g}]."
            )
        return self.parameters[name]

    def draw(self, count: int, k: int = 1, *, seed: int = 0) -> "State":
        """Draw random series.

        Args:
            count: How many series.
            k: How many components each is the sum of. Every choice of k is equally likely.
            seed: The same seed gives the same labels, on every device.

        Returns:
            Their state, which holds the labels and renders the series.

        Example:
            >>> Process(length=512).draw(3, k=2).present.sum(1)
            tensor([2, 2, 2])
        """
        if not 1 <= k <= len(self.components):
            raise ValueError(f"k must be from 1 to {len(self.components)} components, not {k}.")
        if count < 1:
            raise ValueError(f"count must be at least 1, not {count}.")
        generator = np.random.default_rng(seed)
        permutations = generator.random((count, len(self.components))).argsort(axis=1)
        present = torch.from_numpy(permutations < k)
        values = {}
        for name in self.parameters:
            uniform = torch.from_numpy(generator.random(count))
            values[name] = self.parameter(name).draw(uniform, self.length)
        return self._state(present, values, seed, shared_noise=False)

    def stream(
        self, size: int = 256, k: int = 1, *, seed: int = 0, batches: int | None = None
    ) -> Iterator["State"]:
        """Draw batch after batch of random series, as for training.

        Args:
            size: How many series are in a batch.
            k: How many components each is the sum of.
            seed: Determines every batch.
            batches: How many batches. By default there is no end.

        Returns:
            An iterator over the batches' states.

        Example:
            >>> [len(state.render()) for state in Process(512).stream(size=4, batches=2)]
            [4, 4]
        """
        for batch in itertools.islice(itertools.count(), batches):
            yield self.draw(size, k, seed=child_seed(seed, batch))

    def pin(self, values: Mapping[str, float | Tensor], *, seed: int = 0) -> "State":
        """Make series whose parameters you choose.

        Args:
            values: By parameter name, one number or one for each series. Naming a parameter turns
                its component on, and that component's other parameters take their pinned values.
            seed: Of the noise components. All series share one draw, so that only the given values
                vary between them.

        Returns:
            Their state.

        Example:
            >>> Process(512).pin({"sine_phase": torch.tensor([0.0, 1.0])}).render().shape
            torch.Size([2, 512])
        """
        given = {name: self._checked_values(name, value) for name, value in values.items()}
        sizes = {len(value) for value in given.values()}
        if not sizes or 0 in sizes or len(sizes - {1}) > 1:
            raise ValueError("Give at least one parameter, and as many values for each (or one).")

        is_on = [bool(component.labels.keys() & given.keys()) for component in self.components]
        for component in itertools.compress(self.components, is_on):
            for name in component.labels.keys() - given.keys():
                given[name] = _as_vector(self.parameter(name).pin(self.length))
        present = torch.tensor(is_on, device="cpu").repeat(max(sizes), 1)
        return self._state(present, given, seed, shared_noise=True)

    def _checked_values(self, name: str, value: float | Tensor) -> Tensor:
        self.parameter(name)  # This raises if there is no such parameter.
        vector = _as_vector(value)
        if not vector.isfinite().all():
            raise ValueError(f"The value of {name} is not finite.")
        return vector

    def _state(
        self, present: Tensor, values: dict[str, Tensor], seed: int, shared_noise: bool
    ) -> "State":
        masked = {}
        for component, is_on in zip(self.components, present.T, strict=True):
            for name in component.labels:
                value = values.get(name, _as_vector(math.nan))
                masked[name] = torch.where(is_on, value, math.nan).to(self.dtype).to(self.device)
        return State(self, present.to(self.device), masked, seed, shared_noise)


@dataclass(frozen=True, eq=False)
class State:
    """All that determines a batch of series before they are observed. A `Process` makes it.

    Attributes:
        process: The one that made it.
        present: Booleans `[series, component]`, in the order of `process.component_names`.
        values: Each parameter's values `[series]` by name, in physical units. They are NaN where
            the component is off.
        seed: Of the noise components.
        shared_noise: Whether all series share one draw of each noise component.

    Example:
        >>> Process(512).pin({"sine_frequency_hz": 10}).values["sine_frequency_hz"].item()
        10.0
    """

    process: Process
    present: Tensor
    values: dict[str, Tensor]
    seed: int
    shared_noise: bool

    @property
    def parameters(self) -> Tensor:
        """The labels `[series, parameter]`, in the order of `process.parameter_names`."""
        return torch.stack([self.values[name] for name in self.process.parameter_names], dim=-1)

    def render(self) -> Tensor:
        """The series with no nuisance, float32 `[series, time]`."""
        return View().render(self)


# Trackers' logs hold the repr() of a View, so its name and fields must stay as they are.
@dataclass(frozen=True)
class View:
    """How a state is observed. This nuisance changes the series, and never its labels.

    Args:
        noise: The standard deviation of added white noise.
        rates: Each series is sampled at a rate drawn uniformly from this range, in Hz.
        missing: The chance that a sample is NaN.

    Example:
        >>> gappy = View(noise=0.05, missing=0.1)
    """

    noise: float = 0.0
    rates: tuple[float, float] = (RATE, RATE)
    missing: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.noise < math.inf:
            raise ValueError(f"noise is a standard deviation, so it cannot be {self.noise}.")
        if not 0 < self.rates[0] <= self.rates[1] < math.inf:
            raise ValueError(f"rates must be a positive range (low, high), not {self.rates}.")
        if not 0 <= self.missing < 1:
            raise ValueError(f"missing is a share in [0, 1), so it cannot be {self.missing}.")

    def render(self, state: State, *, seed: int | None = None) -> Tensor:
        """Observe a state.

        Args:
            state: From a `Process`.
            seed: Gives other nuisance on the same state. By default the state's own seed.

        Returns:
            The series, float32 `[series, time]`, on the process's device.

        Example:
            >>> state = Process(512).draw(4)
            >>> View(missing=0.1).render(state).isnan().any().item()
            True
        """
        process = state.process
        nuisance = _generator(process, state.seed if seed is None else seed, _NUISANCE_STREAM)
        rates = torch.empty(len(state.present), 1, dtype=process.dtype, device=process.device)
        rates.uniform_(*self.rates, generator=nuisance)

        series = _sum_of_components(state, rates)
        if self.noise:
            series += torch.empty_like(series).normal_(0, self.noise, generator=nuisance)
        if self.missing:
            is_missing = torch.empty_like(series).uniform_(generator=nuisance) < self.missing
            series[is_missing] = math.nan
        return series.float()


def _sum_of_components(state: State, rates: Tensor) -> Tensor:
    """The clean series `[series, time]`, sampled at these rates `[series, 1]`."""
    process = state.process
    generator = _generator(process, state.seed, _COMPONENT_STREAM)
    samples = torch.arange(process.length, dtype=process.dtype, device=process.device)
    series = samples.new_zeros(len(state.present), process.length)
    for component, is_on in zip(process.components, state.present.T, strict=True):
        count = int(is_on.sum())
        if count == 0:
            continue
        window = Window(samples, rates[is_on], 1 if state.shared_noise else count, generator)
        arguments = {
            name: state.values[label][is_on, None]
            for name, label in zip(component.parameters, component.labels, strict=True)
        }
        series[is_on] += component.formula(window, **arguments)
    return series


def _generator(process: Process, seed: int, stream: int) -> torch.Generator:
    return torch.Generator(process.device).manual_seed(child_seed(seed, stream))


def _as_vector(value: float | Tensor) -> Tensor:
    return torch.as_tensor(value, dtype=torch.float64, device="cpu").reshape(-1)
