"""Encoders of images, such as DINOv2, ViT and ResNet."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.extras import require
from manifold_steer.running.site import Layer
from manifold_steer_adapters import hooks
from manifold_steer_adapters.encoders.media import MediaEncoder
from manifold_steer_adapters.keywords import Keywords
from manifold_steer_adapters.module import Context


class VisionEncoder(MediaEncoder):
    """An input is a PIL image or an array of bytes, or else pixel values that are ready.

    The usual site is a block's whole output, since a processor gives all images one size.
    """

    processor_class = "AutoImageProcessor"

    def is_single(self, given: Any) -> bool:
        return _is_pil(given) or getattr(given, "ndim", None) in (2, 3)

    def processed(self, given: Any, index: int) -> Mapping[str, Any]:
        if not _is_pil(given):
            pixels = given if isinstance(given, Tensor) else torch.tensor(np.asarray(given))
            if pixels.dtype != torch.uint8:
                return {"pixel_values": self._ready(pixels, index)[None]}
            given = pixels.cpu().numpy()
        require("PIL", "vision")
        from PIL import Image

        if isinstance(given, np.ndarray):
            given = Image.fromarray(_channels_last(given, index))
        # A processor cannot tell the axes of a very small image, so it is given no array.
        mode = "L" if self._channels == 1 else "RGB"
        return self.processor(images=given.convert(mode), return_tensors="pt")

    @property
    def _channels(self) -> int:
        return getattr(self.model.config, "num_channels", 3)

    def _ready(self, pixels: Tensor, index: int) -> Tensor:
        if pixels.is_floating_point() and pixels.ndim >= 3 and pixels.shape[-3] == self._channels:
            return pixels
        raise ValueError(
            f"Input {index} is {pixels.dtype} of shape {list(pixels.shape)}. An image is a PIL "
            "image or an array of uint8. Floats must be what a processor gives: "
            f"[{self._channels}, height, width]."
        )

    def embedding(self, final: Tensor, batch: Keywords) -> Tensor:
        """The class token where there is one, since that is what such a model is trained on."""
        if hasattr(getattr(self.encoder, "embeddings", None), "cls_token"):
            return final[:, 0].float()
        return self.pool(self._as_tokens(final), batch)

    def at(self, layer: Layer, function: hooks.Rewrite) -> Context:
        def rewrite(activations: Tensor) -> Tensor | None:
            tokens = self._as_tokens(activations)
            new = function(tokens)
            if new is None or tokens is activations:
                return new
            pattern = "row (y x) channel -> row channel y x"
            return rearrange(new, pattern, y=activations.shape[2]).contiguous()

        return super().at(layer, rewrite)

    def _as_tokens(self, activations: Tensor) -> Tensor:
        """In a convolutional network, each place of the feature map is a token."""
        is_convolutional = hasattr(self.model.config, "hidden_sizes")
        if is_convolutional and activations.ndim == 4:
            return rearrange(activations, "row channel y x -> row (y x) channel")
        return activations


def _is_pil(given: Any) -> bool:
    return hasattr(given, "getbands")


def _channels_last(pixels: np.ndarray, index: int) -> np.ndarray:
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4):
        pixels = rearrange(pixels, "channel y x -> y x channel")
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if not pixels.size or not (pixels.ndim == 2 or pixels.shape[2:] in ((3,), (4,))):
        raise ValueError(f"Input {index} is no image: its shape is {list(pixels.shape)}.")
    return pixels
