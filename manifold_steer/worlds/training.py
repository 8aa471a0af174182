"""Train the Mountain Car model, or load it from the user's cache."""

import hashlib
import math
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import platformdirs
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch.nn.functional import mse_loss
from torch.optim.lr_scheduler import LambdaLR

from manifold_steer import devices
from manifold_steer.files import replacing
from manifold_steer.progress import progress
from manifold_steer.worlds.model import Residual, WorldModel
from manifold_steer.worlds.rollouts import clips, empty_scene, ink, play, render

# Part of the cache's key. Raise it when the data, the layers or the loss change.
_REVISION = 1


@dataclass(frozen=True)
class Recipe:
    """How to train. The model sees frames and actions, and never a position or a velocity."""

    episodes: int = 100
    updates: int = 4000
    batch: int = 8
    length: int = 6
    """Frames in each training clip."""
    learning_rate: float = 4e-3
    car_weight: float = 10.0
    """How much more a pixel of the car counts than one of the scenery, at first."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not value > 0:
                raise ValueError(f"A recipe's {name} must be positive, not {value}.")


@torch.inference_mode(False)  # training needs gradients, whatever the caller has turned off
def mountain_car(
    seed: int = 0,
    *,
    residual: Residual = "scene",
    device: str | torch.device | None = None,
    recipe: Recipe | None = None,
    cache: str | Path | None = None,
) -> WorldModel:
    """A trained world model. The first call trains it, and later ones load it from the cache.

    Args:
        seed: Sets the first weights, and the training episodes, which are `play(seed=seed)`.
        residual: What the decoder draws on: the empty `"scene"`, or the input `"frame"` as in
            the paper.
        device: By default a CUDA GPU if there is one, and otherwise the CPU.
        recipe: By default one that takes about two minutes on one CPU core.
        cache: The folder for the weights; by default the user's cache folder.
    """
    recipe = recipe or Recipe()
    model = WorldModel(empty_scene(), residual, seed=seed).to(devices.chosen(device))
    key = hashlib.sha256(f"{_REVISION} {recipe}".encode()).hexdigest()[:12]
    folder = Path(cache or platformdirs.user_cache_path("manifold-steer")).expanduser()
    path = folder / f"mountain-car-{residual}-seed{seed}-{key}.safetensors"
    if not _load(model, path):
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
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    if shapes != {name: w.shape for name, w in weights.items() if w.isfinite().all()}:
        warnings.warn(f"{path} is damaged, so the model is trained again.", stacklevel=3)
        return False
    model.load_state_dict(weights)
    return True


def _train(model: WorldModel, recipe: Recipe, seed: int) -> Iterator[float]:
    """Train in place, and yield each update's loss."""
    scene = model.decoder.scene
    episodes = play(recipe.episodes, seed=seed)
    data = clips(episodes, recipe.updates * recipe.batch, recipe.length + 1, seed=seed)
    # Moving whole frames about would cost more than the layers do, so train on a table of ink.
    places, indices = data.positions.round(decimals=3).unique(return_inverse=True)
    pictures = torch.cat([ink(render(some).to(scene.device), scene) for some in places.split(64)])
    batches = zip(
        indices.to(scene.device).split(recipe.batch),
        data.actions.to(scene.device).split(recipe.batch),
        strict=True,
    )
    optimizer = torch.optim.Adam(model.parameters(), recipe.learning_rate, (0.9, 0.99), fused=True)
    schedule = LambdaLR(optimizer, lambda update: _pace(update / recipe.updates))
    # The paper's decoder learns plain prediction. Asked for a car at rest, as below, it would
    # draw nothing on its input, and steering would have nothing to move.
    on_frame = model.decoder.residual == "frame"
    state = None
    for update, (index, actions) in enumerate(batches):
        # One frame shows no velocity, so the best guess after it is a smear. Ask for a car at
        # rest instead, as at the start of an episode.
        following = index[:, 1:] if on_frame else torch.cat([index[:, :1], index[:, 2:]], 1)
        seen = pictures.index_select(0, index[:, :-1].flatten())
        target = pictures.index_select(0, following.flatten())
        latents = model.encoder.read(seen).unflatten(0, following.shape)
        states = model.cell.unroll(latents, actions[:, :-1], state)
        predicted = model.decoder.draw(states.flatten(0, 1))
        if on_frame:
            predicted = predicted + seen
        # With no extra weight on the car, the first good answer is to draw none. With it to the
        # end, the car comes out too fat.
        extra = (recipe.car_weight - 1) * max(0.0, 1 - 2 * update / recipe.updates)
        error = mse_loss(predicted, target, reduction="none")
        loss = (error * (1 + extra * target) if extra else error).sum() / len(target)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        # Half of the next clips start from an unrelated clip's state. That teaches the cell to
        # believe a frame over its memory when the car jumps, as it does under steering.
        if not on_frame:
            state = states[:, -1].detach().clone()
            state[::2] = 0
        yield loss.item()
    optimizer.zero_grad()


def _pace(done: float) -> float:
    """The share of the full learning rate: a warm-up over the first 5%, then half a cosine."""
    return min(0.04 + done / 0.05, (1 + math.cos(math.pi * done)) / 2)
