"""Train the Mountain Car model, or load it from the user's cache."""

import hashlib
import math
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import platformdirs
import torch
from einops import rearrange
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import mse_loss
from torch.optim.lr_scheduler import LambdaLR

from manifold_steer import devices
from manifold_steer.files import replacing
from manifold_steer.progress import progress
from manifold_steer.worlds.model import Residual, WorldModel
from manifold_steer.worlds.rollouts import clips, empty_scene, ink, play, render

_REVISION = 1
"""Part of the cache's key. Raise it when the data, the layers or the loss change."""

_FRAMES_AT_ONCE = 64
_WARM_UP = 0.05
"""The share of training over which the learning rate rises."""
_FIRST_RATE = 0.04
"""The share of the full learning rate that it rises from."""


# The cache's key holds the repr() of a Recipe, so its name and fields must stay as they are.
@dataclass(frozen=True)
class Recipe:
    """How to train the world model. It sees frames and actions, and never a position or velocity.

    Args:
        episodes: How many episodes the clips are drawn from.
        updates: How many steps the optimiser takes.
        batch: The number of clips in each update.
        length: The number of frames in each clip.
        learning_rate: Adam's, at its peak.
        car_weight: How much more a pixel of the car counts than one of the scenery, at first.

    Example:
        >>> quick = Recipe(updates=500)
    """

    episodes: int = 100
    updates: int = 4000
    batch: int = 8
    length: int = 6
    learning_rate: float = 4e-3
    car_weight: float = 10.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not value > 0:
                raise ValueError(f"A recipe's {name} must be positive, not {value}.")


# Training needs gradients, whatever the caller has turned off.
@torch.inference_mode(False)
def mountain_car(
    seed: int = 0,
    *,
    residual: Residual = "scene",
    device: str | torch.device | None = None,
    recipe: Recipe | None = None,
    cache: str | Path | None = None,
) -> WorldModel:
    """Get a trained world model. The first call trains it, and later ones load it from the cache.

    Args:
        seed: Sets the first weights, and the training episodes, which are `play(seed=seed)`.
        residual: What the decoder draws on: the empty "scene", or the input "frame" as in the
            paper.
        device: By default a GPU if there is one, and otherwise the CPU.
        recipe: By default one that takes about two minutes on one CPU core.
        cache: The folder for the weights. By default the user's cache folder.

    Returns:
        The model, in eval mode.

    Example:
        >>> model = mountain_car()  # doctest: +SKIP
        >>> manifold = ms.fit(model, ms.worlds.position(), layer="encoder")  # doctest: +SKIP
    """
    recipe = recipe or Recipe()
    model = WorldModel(empty_scene(), residual, seed=seed).to(devices.chosen(device))
    key = hashlib.sha256(f"{_REVISION} {recipe}".encode()).hexdigest()[:12]
    folder = Path(cache or platformdirs.user_cache_path("manifold-steer")).expanduser()
    path = folder / f"mountain-car-{residual}-seed{seed}-{key}.safetensors"
    if _load(model, path):
        return model.eval()

    # A folder that cannot be made should fail now, not after minutes of training.
    folder.mkdir(parents=True, exist_ok=True)
    with progress(recipe.updates, "Training the world model") as bar:
        for loss in _train(model, recipe, seed):
            bar.set_postfix(loss=f"{loss:.2f}", refresh=False)
            bar.update()
    with replacing(path, any_file=True) as temporary:
        save_file(model.state_dict(), temporary)
    return model.eval()


def _load(model: WorldModel, path: Path) -> bool:
    """Fill the model from the file if that is sound, and otherwise leave it untouched."""
    if not path.exists():
        return False
    try:
        weights = load_file(path)
    except SafetensorError:
        weights = {}
    expected_shapes = {name: weight.shape for name, weight in model.state_dict().items()}
    shapes = {name: weight.shape for name, weight in weights.items()}
    are_finite = all(weight.isfinite().all() for weight in weights.values())
    if shapes != expected_shapes or not are_finite:
        warnings.warn(f"{path} is damaged, so the model is trained again.", stacklevel=3)
        return False
    model.load_state_dict(weights)
    return True


def _train(model: WorldModel, recipe: Recipe, seed: int) -> Iterator[float]:
    """Train in place, and yield each update's loss."""
    optimiser = torch.optim.Adam(
        model.parameters(), lr=recipe.learning_rate, betas=(0.9, 0.99), fused=True
    )
    schedule = LambdaLR(optimiser, lambda update: _rate_share(update / recipe.updates))
    state = None
    for update, (seen, target, actions) in enumerate(_batches(model, recipe, seed)):
        latents = model.encoder.read(seen)
        latents = rearrange(latents, "(clip step) width -> clip step width", clip=len(actions))
        states = model.cell.unroll(latents, actions, state)
        predicted = model.decoder.draw(rearrange(states, "clip step width -> (clip step) width"))
        if model.decoder.residual == "frame":
            predicted = predicted + seen
        else:
            # Half of the next clips start from an unrelated clip's state. That teaches the cell to
            # believe a frame over its memory when the car jumps, as it does under steering.
            state = states[:, -1].detach().clone()
            state[::2] = 0

        loss = _loss(predicted, target, recipe.car_weight, done=update / recipe.updates)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimiser.step()
        schedule.step()
        yield loss.item()
    optimiser.zero_grad()


def _batches(
    model: WorldModel, recipe: Recipe, seed: int
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The ink seen and the ink to predict `[clip * step, 128, 128]`, and actions `[clip, step]`."""
    scene = model.decoder.scene
    episodes = play(recipe.episodes, seed=seed)
    drawn = clips(episodes, recipe.updates * recipe.batch, recipe.length + 1, seed=seed)
    # Moving whole frames would cost more than the layers do, so each place's ink is kept once.
    places, place_of_frame = drawn.positions.round(decimals=3).unique(return_inverse=True)
    pictures = torch.cat(
        [ink(render(some).to(scene.device), scene) for some in places.split(_FRAMES_AT_ONCE)]
    )

    shown = place_of_frame.to(scene.device)
    seen, following = shown[:, :-1], shown[:, 1:].clone()
    # One frame shows no velocity, so the best guess after it is a smear. We ask for a car at rest
    # instead, as at the start of an episode. The paper's decoder is not asked for that: it would
    # learn to draw nothing on its input, and steering would have nothing to move.
    if model.decoder.residual == "scene":
        following[:, 0] = seen[:, 0]
    actions = drawn.actions[:, :-1].to(scene.device)

    for start in range(0, len(drawn), recipe.batch):
        batch = slice(start, start + recipe.batch)
        yield (
            pictures.index_select(0, seen[batch].flatten()),
            pictures.index_select(0, following[batch].flatten()),
            actions[batch],
        )


def _loss(predicted: Tensor, target: Tensor, car_weight: float, done: float) -> Tensor:
    """Each frame's squared error, with an extra weight on the car that is gone half way through.

    With no extra weight, the first good answer is to draw no car. With it to the end, the car comes
    out too fat.
    """
    errors = mse_loss(predicted, target, reduction="none")
    extra_weight = (car_weight - 1) * max(0.0, 1 - 2 * done)
    if extra_weight:
        errors = errors * (1 + extra_weight * target)
    return errors.sum() / len(target)


def _rate_share(done: float) -> float:
    """The share of the full learning rate: a warm-up, and then half a cosine."""
    warming = _FIRST_RATE + done / _WARM_UP
    cooling = (1 + math.cos(math.pi * done)) / 2
    return min(warming, cooling)
