"""The Mountain Car model: a recurrent model whose behavior is read from the pixels it draws."""

from collections.abc import Sequence
from typing import Any

from manifold_steer.concepts.concept import Position
from manifold_steer.running.adapter import Adapter, Item, Outputs, Readout
from manifold_steer.worlds import Rollout, WorldModel, read_car
from manifold_steer_adapters import hooks
from manifold_steer_adapters.recurrent import Recurrent


def adapt(model: Any, **options: Any) -> Adapter | None:
    if not isinstance(model, WorldModel):
        return None
    parts: dict[str, Any] = {"encoder": model.encoder, "cell": model.cell}
    if "decoder" in options:  # whatever that gives, it need not be frames
        return Recurrent(model, **parts | options)
    # The encoder never saw a pixel outside [0, 1], and a roll-out feeds it these frames.
    return World(
        model,
        decoder=lambda state, frame: model.decoder(state, frame).clamp(0, 1),
        **parts | options,
    )


class World(Recurrent):
    """It also takes a `Rollout` as an input."""

    def encode(self, inputs: Sequence[Any], position: Position) -> list[Item]:
        clips = [(x.frames, x.actions) if isinstance(x, Rollout) else x for x in inputs]
        items = super().encode(clips, position)
        for i, item in enumerate(items):
            if [part.ndim for part in item.data] != [4, 1]:
                raise ValueError(
                    f"Input {i} must be a Rollout, or a tuple of frames [step, 3, 128, 128] and "
                    f"actions [step], but has shapes {[list(part.shape) for part in item.data]}."
                )
        return items

    def read(self, output: Any, rows: int, readout: Readout | None) -> Outputs:
        if self.function is not hooks.hidden:
            return {"outputs": output} | super().read(output, rows, readout)
        frames = output.reshape(rows, -1, *output.shape[-3:]).float()
        return read_car(frames, readout.about.get("reads", ()) if readout else ()) | {
            "outputs": output
        }
