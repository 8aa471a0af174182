"""A recurrent world model in three pieces: an encoder, a cell and a decoder.

Cached weights are stored under these layers' names, so the names must stay as they are.
"""

from typing import Literal, get_args

import torch
from einops import rearrange
from torch import Tensor, nn

from manifold_steer.worlds.rollouts import ACTIONS, SIZE, as_float, ink

Residual = Literal["scene", "frame"]

WIDTH = 64
"""The width of a latent, and of a state."""
ACTION_WIDTH = 16
PATCH = 8
"""The side of the squares of pixels that a frame is read and drawn in."""

_CHANNELS = 32
_GRID = SIZE // PATCH // 2
"""The side of the coarsest feature map."""


class Encoder(nn.Module):
    """From frames `[batch, 3, 128, 128]` in [0, 1] to latents `[batch, 64]`."""

    scene: Tensor

    def __init__(self, scene: Tensor) -> None:
        super().__init__()
        self.register_buffer("scene", scene.clone())
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, kernel_size=PATCH, stride=PATCH),
            nn.ReLU(),
            nn.Conv2d(16, _CHANNELS, kernel_size=4, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(_CHANNELS * _GRID * _GRID, WIDTH),
            nn.LayerNorm(WIDTH),
        )

    def forward(self, frames: Tensor) -> Tensor:
        # The car covers under 1% of a frame. Left in, the scenery would drown it.
        return self.read(ink(frames, self.scene))

    def read(self, picture: Tensor) -> Tensor:
        """From ink `[batch, 128, 128]` to latents."""
        # With the channel last in memory, the first convolution is several times faster on a CPU.
        channel_last = picture[..., None]
        return self.layers(rearrange(channel_last, "batch y x channel -> batch channel y x"))


class Cell(nn.Module):
    """From a latent `[batch, 64]`, an action `[batch]` and any last state to the next state."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(ACTIONS), ACTION_WIDTH)
        self.gru = nn.GRUCell(WIDTH + ACTION_WIDTH, WIDTH)

    def forward(self, latent: Tensor, action: Tensor, state: Tensor | None = None) -> Tensor:
        if action.is_floating_point() or ((action < 0) | (action >= len(ACTIONS))).any():
            raise ValueError("Actions are the integers 0 (left), 1 (coast) and 2 (right).")
        return self.gru(torch.cat([latent, self.embedding(action)], dim=-1), state)

    def unroll(self, latents: Tensor, actions: Tensor, state: Tensor | None = None) -> Tensor:
        """From latents `[batch, step, 64]` and actions `[batch, step]` to each step's state."""
        states = []
        for latent, action in zip(latents.unbind(1), actions.unbind(1), strict=True):
            state = self(latent, action, state)
            states.append(state)
        return torch.stack(states, dim=1)


class Decoder(nn.Module):
    """From a state `[batch, 64]` and the frame just seen to the next frame, not clipped."""

    scene: Tensor

    def __init__(self, scene: Tensor, residual: Residual) -> None:
        super().__init__()
        self.residual = residual
        self.register_buffer("scene", scene.clone())
        self.layers = nn.Sequential(
            nn.Linear(WIDTH, 128),
            nn.ReLU(),
            nn.Linear(128, _CHANNELS * _GRID * _GRID),
            nn.ReLU(),
            nn.Unflatten(1, (_CHANNELS, _GRID, _GRID)),
            nn.ConvTranspose2d(_CHANNELS, _CHANNELS, kernel_size=2, stride=2),
            nn.ReLU(),
        )
        # This equals a transposed convolution whose stride is its size, and is far faster on a CPU.
        self.patches = nn.Linear(_CHANNELS, PATCH * PATCH, bias=False)

    def forward(self, state: Tensor, frame: Tensor) -> Tensor:
        canvas = self.scene if self.residual == "scene" else as_float(frame)
        return canvas - rearrange(self.draw(state), "batch y x -> batch 1 y x")

    def draw(self, state: Tensor) -> Tensor:
        """From states to the ink `[batch, 128, 128]` for the canvas. Negative ink erases."""
        features = rearrange(self.layers(state), "batch channel row col -> batch row col channel")
        patches = self.patches(features)
        return rearrange(patches, "batch row col (y x) -> batch (row y) (col x)", y=PATCH)


class WorldModel(nn.Module):
    """Predicts the next frame from the frames and actions so far.

    It starts untrained. `mountain_car` gives a trained one.

    Args:
        scene: The picture with no car, `[3, 128, 128]`.
        residual: What the decoder draws on: the "scene", or its input "frame" as in the paper. On
            the frame, steering leaves the old car in the picture, since the state no longer knows
            where to erase it.
        seed: Of the first weights.

    Example:
        >>> model = WorldModel(ms.worlds.empty_scene())
        >>> frames, states = model(ms.worlds.render([[-0.5, -0.49]]), torch.tensor([[2, 2]]))
        >>> states.shape
        torch.Size([1, 2, 64])
    """

    def __init__(self, scene: Tensor, residual: Residual = "scene", *, seed: int = 0) -> None:
        super().__init__()
        if residual not in get_args(Residual):
            raise ValueError(f"Unknown residual {residual!r}: choose scene or frame.")
        # Layers draw their weights from the global generator, which is the user's.
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(seed)
            self.encoder = Encoder(scene)
            self.cell = Cell()
            self.decoder = Decoder(scene, residual)

    def forward(
        self, frames: Tensor, actions: Tensor, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Watch some steps, and predict the frame after each.

        Args:
            frames: `[batch, step, 3, 128, 128]`, as uint8 or as floats in [0, 1].
            actions: The action taken at each step, `[batch, step]`.
            state: The state `[batch, 64]` after earlier steps, if there were any.

        Returns:
            The predicted frames, as floats of the same shape, and the states `[batch, step, 64]`.
        """
        if frames.ndim != 5 or frames.shape[:2] != actions.shape or not actions.numel():
            raise ValueError(
                "Expected frames [batch, step, 3, height, width] and actions [batch, step] that "
                f"are not empty, but got {list(frames.shape)} and {list(actions.shape)}."
            )
        # The encoder is called once for each step, so that `ms.steering` can tell the steps apart.
        latents = torch.stack([self.encoder(frame) for frame in frames.unbind(1)], dim=1)
        states = self.cell.unroll(latents, actions, state)
        predicted = self.decoder(
            rearrange(states, "batch step width -> (batch step) width"),
            rearrange(frames, "batch step ... -> (batch step) ..."),
        )
        return rearrange(predicted, "(batch step) ... -> batch step ...", batch=len(frames)), states
