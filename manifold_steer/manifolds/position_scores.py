"""How near found coordinates `[..., axis]` are to the ones that were wanted."""

from torch import Tensor

from manifold_steer.concepts.space import Space


def on_track(space: Space, reached: Tensor, commanded: Tensor) -> Tensor:
    """1 where the output lies within one step of the command, and else 0."""
    return (space.steps_between(reached, commanded) <= 1 + 1e-9).double()


def skill(space: Space, found: Tensor, truth: Tensor) -> float:
    """1 for no error, and 0 for that of answers which take no notice of the truth."""
    every_found = found.reshape(-1, 1, found.shape[-1])
    blind_error = space.steps_between(every_found, truth).mean()
    return float((1 - space.steps_between(found, truth).mean() / blind_error).nan_to_num())
