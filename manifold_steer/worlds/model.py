"""A recurrent world model in three pieces: an encoder, a cell and a decoder."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn

from manifold_steer.worlds.rollouts import ACTIONS, SIZE, as_float, ink

Residual = Literal["scene", "frame"]

WIDTH = 64
ACTION_WIDTH = 16
PATCH = 8


class Encoder(nn.Module):
    """Frames `[batch, 3, 128, 128]` in [0, 1] to latents `[batch, 64]`."""

    scene: Tensor

    def __init__(self, scene: Tensor) -> None:
        super().__init__()
        self.register_buffer("scene", scene.clone())
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, PATCH, stride=PATCH),
            nn.ReLU(),
            nn.Conv2d(16, 32, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 8 * 8, WIDTH),
            nn.LayerNorm(WIDTH),
        )

    def forward(self, frames: Tensor) -> Tensor:
        # The car covers under 1% of a frame. Left in, the scenery would drown it.
        return self.read(ink(frames, self.scene))

    def read(self, picture: Tensor) -> Tensor:
        """Ink `[batch, 128, 128]` to latents."""
        # With the channel last in memory, the first convolution is several times faster on a CPU.
        return self.layers(picture[..., None].permute(0, 3, 1, 2))


class Cell(nn.Module):
    """A latent `[batch, 64]`, an action `[batch]` and the last state, if any, to the next state."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(ACTIONS), ACTION_WIDTH)
        self.gru = nn.GRUCell(WIDTH + ACTION_WIDTH, WIDTH)

    def forward(self, latent: Tensor, action: Tensor, state: Tensor | None = None) -> Tensor:
        if action.is_floating_point() or ((action < 0) | (action >= len(ACTIONS))).any():
            raise ValueError("Actions are the integers 0 (left), 1 (coast) and 2 (right).")
        return self.gru(torch.cat([latent, self.embedding(action)], -1), state)

    def unroll(self, latents: Tensor, actions: Tensor, state: Tensor | None = None) -> Tensor:
        """Latents `[batch, step, 64]` and actions `[batch, step]` to the state after each step."""
        states = []
        for latent, action in zip(latents.unbind(1), actions.unbind(1), strict=True):
            state = self(latent, action, state)
            states.append(state)
        return torch.stack(states, 1)


class Decoder(nn.Module):
    """A state `[batch, 64]` and the frame just seen to the next frame, which is not clipped."""

    scene: Tensor

    def __init__(self, scene: Tensor, residual: Residual) -> None:
        super().__init__()
        self.residual = residual
        self.register_buffer("scene", scene.clone())
        self.layers = nn.Sequential(
            nn.Linear(WIDTH, 128),
            nn.ReLU(),
            nn.Linear(128, 32 * 8 * 8),
            nn.ReLU(),
            nn.Unflatten(1, (32, 8, 8)),
            nn.ConvTranspose2d(32, 32, 2, stride=2),
            nn.ReLU(),
        )
        # A transposed convolution whose stride is its size, as a product: far faster on a CPU.
        self.patches = nn.Linear(32, PATCH * PATCH, bias=False)

    def forward(self, state: Tensor, frame: Tensor) -> Tensor:
        canvas = self.scene if self.residual == "scene" else as_float(frame)
        return canvas - self.draw(state)[:, None]

    def draw(self, state: Tensor) -> Tensor:
        """States to the ink `[batch, 128, 128]` that goes on the canvas. Negative ink erases."""
        features = self.layers(state).permute(0, 2, 3, 1)  # [batch, row, column, channel]
        patches = self.patches(features)
        return patches.unflatten(-1, (PATCH, PATCH)).transpose(2, 3).reshape(-1, SIZE, SIZE)


class WorldModel(nn.Module):
    """Predicts the next frame from the frames and actions so far.

    `scene` is the picture with no car, `[3, 128, 128]`. The decoder adds its output to that, or,
    with `residual="frame"`, to its input frame as the paper's does. Steering then leaves the old
    car in the picture, since the state no longer knows where to erase it.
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
        """Watch frames `[batch, step, 3, 128, 128]` and actions `[batch, step]`.

        Returns the frame predicted after each step, and the states `[batch, step, 64]`.
        """
        if frames.ndim != 5 or frames.shape[:2] != actions.shape or not actions.numel():
            raise ValueError(
                "Expected frames [batch, step, 3, height, width] and actions [batch, step] that "
                f"are not empty, but got {list(frames.shape)} and {list(actions.shape)}."
            )
        # One call for each step, so that `ms.steering` can tell the steps apart.
        latents = torch.stack([self.encoder(frame) for frame in frames.unbind(1)], 1)
        states = self.cell.unroll(latents, actions, state)
        predicted = self.decoder(states.flatten(0, 1), frames.flatten(0, 1))
        return predicted.unflatten(0, actions.shape), states
