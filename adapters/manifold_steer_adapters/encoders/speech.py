"""Encoders of speech, such as wav2vec 2.0 and Whisper's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifold_steer.running.readout import Readout
from manifold_steer.running.site import Positions
from manifold_steer_adapters.encoders.media import MediaEncoder
from manifold_steer_adapters.keywords import Keywords


class SpeechEncoder(MediaEncoder):
    """An input is a waveform at the model's rate, or a dict of an "array" and its "sampling_rate".

    Recordings differ in length, so the usual site is the mean over the frames.
    """

    processor_class = "AutoFeatureExtractor"

    def usual_positions(self, readout: Readout) -> Positions:
        return ("all",)

    def is_single(self, given: Any) -> bool:
        return isinstance(given, Mapping) and "sampling_rate" in given

    def processed(self, given: Any, index: int) -> Mapping[str, Any]:
        extractor = getattr(self.processor, "feature_extractor", self.processor)
        rate = extractor.sampling_rate
        if isinstance(given, Mapping):
            if given["sampling_rate"] != rate:
                raise ValueError(
                    f"Input {index} is sampled at {given['sampling_rate']} Hz, and {self.name} "
                    f"takes {rate} Hz. Resample it, as with scipy.signal.resample_poly."
                )
            given = given.get("array", given.get("raw", ()))
        samples = (
            given.detach().cpu() if isinstance(given, Tensor) else torch.tensor(np.array(given))
        )
        if samples.ndim != 1 or not len(samples) or not samples.is_floating_point():
            raise ValueError(
                f"Input {index} is {samples.dtype} of shape {list(samples.shape)}. A recording is "
                "one channel of floats, from -1 to 1."
            )
        if len(samples) > (most := getattr(extractor, "n_samples", len(samples))):
            raise ValueError(
                f"Input {index} lasts {len(samples) / rate:.1f} s, and {self.name} takes "
                f"{most / rate:g} s."
            )
        waveform = samples.float().numpy()
        return extractor(
            waveform, sampling_rate=rate, return_attention_mask=True, return_tensors="pt"
        )

    def pool(self, activations: Tensor, batch: Keywords) -> Tensor:
        """Whisper pads every recording to 30 s. The frames of that silence do not count."""
        mask = batch.get("attention_mask")
        if mask is None or mask.all():
            return super().pool(activations, batch)
        frames = activations.shape[1]
        first_samples = torch.arange(frames, device=mask.device) * mask.shape[1] // frames
        real = mask[:, first_samples].to(activations.device, torch.float32)
        total = (activations.float() * real[..., None]).sum(dim=1)
        return total / real.sum(dim=1, keepdim=True)
