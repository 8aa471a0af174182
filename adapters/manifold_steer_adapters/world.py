"""The Mountain Car model: a recurrent model whose behavior is read from the pixels it draws."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from manifold_steer.running.adapter import Adapter, Item
from manifold_steer.running.readout import Readout
from manifold_steer.running.site import Positions
from manifold_steer.worlds.model import WorldModel
from manifold_steer.worlds.readout import CarReadout
from manifold_steer.worlds.rollouts import Rollout
from manifold_steer_adapters.recurrent import Recurrent


def adapt(model: Any, **options: Any) -> Adapter | None:
    if not isinstance(model, WorldModel):
        return None
    options = {"encoder": model.encoder, "cell": model.cell} | options
    if "decoder" in options:  # whatever that gives, it need not be frames
        return Recurrent(model, **options)

    def draw(state: Tensor, frame: Tensor) -> Tensor:
        """The encoder never saw a pixel outside [0, 1], and a roll-out feeds it these frames."""
        return model.decoder(state, frame).clamp(0, 1)

    return World(model, decoder=draw, **options)


class World(Recurrent):
    """It also takes a `Rollout` as an input."""

    def encode(self, inputs: Sequence[Any], positions: Positions) -> list[Item]:
        clips = [(x.frames, x.actions) if isinstance(x, Rollout) else x for x in inputs]
        items = super().encode(clips, positions)
        for index, item in enumerate(items):
            if [part.ndim for part in item.data] != [4, 1]:
                raise ValueError(
                    f"Input {index} must be a Rollout, or a tuple of frames [step, 3, 128, 128] "
                    f"and actions [step], but has shapes {[list(x.shape) for x in item.data]}."
                )
        return items

    def readout(self, answers: Sequence[str], about: Mapping[str, Any]) -> Readout:
        return self.users_readout or CarReadout(tuple(about.get("reads", ())), about.get("horizon"))

    def steps_ahead(self, readout: Readout | None) -> int | None:
        """The user's horizon, or else the one that the readout needs."""
        return self.horizon or (readout.horizon if isinstance(readout, CarReadout) else None)
