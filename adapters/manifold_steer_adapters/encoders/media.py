"""What encoders of images and of speech share: a processor prepares their inputs."""

import os
from abc import abstractmethod
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, ClassVar

import transformers
from torch import nn

from manifold_steer.running.adapter import Inputs, Item
from manifold_steer.running.readout import Readout
from manifold_steer_adapters.blocks import find_blocks, parameter_names
from manifold_steer_adapters.encoders.encoder import Encoder, find_stack
from manifold_steer_adapters.keywords import Keywords


class MediaEncoder(Encoder):
    """Of a model that goes on to write text, such as Whisper, only the encoder is run and read."""

    processor_class: ClassVar[str]
    """The name of the class in transformers that loads this kind of processor."""

    def __init__(
        self,
        model: Any,
        processor: Any = None,
        layers: str | None = None,
        readout: Readout | None = None,
    ) -> None:
        encoder = model.get_encoder() if model.config.is_encoder_decoder else model
        # A detector's encoder takes features from a backbone, and not the input itself.
        takes_input = model.main_input_name in parameter_names(type(encoder))
        self.encoder: nn.Module = encoder if takes_input else model
        blocks = find_blocks(model, layers) if layers else find_stack(self.encoder)
        super().__init__(model, blocks, readout)
        self._given_processor = processor

    @cached_property
    def processor(self) -> Any:
        """The user's, or else the one that was saved with the model."""
        if self._given_processor is not None:
            return self._given_processor
        return _saved_processor(self.processor_class, self.model.config.name_or_path)

    @abstractmethod
    def is_single(self, given: Any) -> bool:
        """Whether this is one image or recording, and not several or keyword tensors."""

    @abstractmethod
    def processed(self, given: Any, index: int) -> Mapping[str, Any]:
        """The model's arguments for one image or recording, as a batch of one."""

    def split(self, inputs: Inputs) -> list[Any]:
        return [inputs] if self.is_single(inputs) else super().split(inputs)

    def item_of(self, given: Any, index: int) -> Item:
        if isinstance(given, str | os.PathLike):
            raise ValueError(
                f"{self.name} takes no text and no file name, and input {index} is {given!r:.60}. "
                "Pass what the file holds."
            )
        if self.is_single(given) or not isinstance(given, Mapping):
            given = self.processed(given, index)
        if (needed := self.model.main_input_name) not in given:
            raise ValueError(f"{self.name} needs {needed}, and input {index} has {sorted(given)}.")
        return super().item_of(given, index)

    def cost(self, item: Item, readout: Readout | None) -> int:
        return 2**18 + 2**8 * item.size

    def output(self, batch: Keywords) -> Any:
        return self.encoder(**self.all_placed(batch))


@cache
def _saved_processor(class_name: str, name: str) -> Any:
    try:
        return getattr(transformers, class_name).from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError):
        raise ValueError(
            f"Found no processor for {name or 'this model'}. Pass it: "
            "ms.wrap(model, processor=processor)."
        ) from None
