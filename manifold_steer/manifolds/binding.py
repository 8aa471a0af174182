"""A manifold together with a model that has proved to be its own."""

from dataclasses import dataclass

from manifold_steer.concepts.values import Position
from manifold_steer.devices import cpu_by_default
from manifold_steer.manifolds import provenance
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.part import Part
from manifold_steer.running.adapter import Adapter, Inputs, Model
from manifold_steer.running.capturing import encode
from manifold_steer.running.readout import Readout
from manifold_steer.running.registry import wrap
from manifold_steer.running.runner import Runner


@cpu_by_default
@dataclass(frozen=True)
class Binding:
    adapter: Adapter
    manifold: Manifold
    parts: list[Part]  # at the tokens that are to be written
    readout: Readout

    def runner(self, inputs: Inputs, *, costly_measures: bool = False) -> Runner:
        """Inputs made ready to be steered."""
        if self.manifold.dial:
            raise ValueError(
                "A manifold of texts shows in what a model writes, and not in its next answer. "
                "Use ms.generate or ms.steering."
            )
        listed = self.adapter.split(inputs)
        if any(isinstance(x, str) for x in listed):
            self.verify_tokens()
        sites = [part.site for part in self.parts]
        readout = self.readout.with_costly_measures(costly_measures)
        return Runner.of(self.adapter, encode(self.adapter, listed, sites), sites, readout)

    def verify_tokens(self) -> None:
        """Raise unless text becomes the tokens that it did for the fit."""
        if origin := self.manifold.provenance:
            positions = tuple(x for site in self.manifold.sites for x in site.positions)
            provenance.verify_tokens(origin, self.adapter, positions)


@cpu_by_default
def bind(model: Model, manifold: Manifold, position: Position = None) -> Binding:
    """Raise unless the manifold was fitted on this model. `position` moves it to other tokens."""
    if not isinstance(manifold, Manifold):
        raise TypeError(f"Expected a Manifold from ms.fit or ms.load, not {manifold!r:.60}.")
    parts, adapter = manifold.parts(position), wrap(model)
    try:
        adapter.checked_layers(manifold.layers)
    except ValueError as error:
        raise ValueError(f"The manifold was fitted on another model: {error}") from None
    if origin := manifold.provenance:
        adapter = adapter.as_fitted(origin.facts, origin.example)
        provenance.verify(origin, adapter)
    answers = manifold.task.answers
    readout = adapter.readout(answers, manifold.task.about).answers_first(answers)
    return Binding(adapter, manifold, parts, readout)
