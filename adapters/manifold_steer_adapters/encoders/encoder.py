"""What every Hugging Face encoder shares: its name, its blocks and its usual readout."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from manifold_steer.running.readout import Outputs, Readout
from manifold_steer_adapters.blocks import find_blocks, outermost_lists, parameter_names
from manifold_steer_adapters.keywords import KeywordModule, Keywords
from manifold_steer_adapters.language import architecture

_USUAL_NAMES = ("layer", "layers", "block", "blocks", "stages")


class Encoder(KeywordModule):
    """By default it reads a classifier's probabilities, and any other model's embedding."""

    model: Any

    def __init__(
        self, model: Any, blocks: Sequence[nn.Module], readout: Readout | None = None
    ) -> None:
        super().__init__(model, blocks, readout)
        self.name = model.config.name_or_path or type(model).__name__
        if architecture.virtual_tokens(model):
            raise ValueError(
                f"{self.name} has virtual tokens from prompt tuning, and only a causal language "
                "model can be steered with those."
            )

    @property
    def entry(self) -> nn.Module:
        """The innermost model round the blocks, since a user may call that without its head."""
        models = [
            module
            for module in self.model.modules()
            if self.model.main_input_name in parameter_names(type(module))
            and self.blocks[0] in module.modules()
        ]
        return models[-1] if models else self.model

    @property
    def classifies(self) -> bool:
        """Whether the model gives each whole input one of several labels."""
        name = type(architecture.unwrapped(self.model)).__name__
        kinds = ("ForSequenceClassification", "ForImageClassification", "ForAudioClassification")
        return name.endswith(kinds)

    def readout(self, answers: Sequence[str], about: Mapping[str, Any]) -> Readout:
        if self.users_readout:
            return self.users_readout
        if self.classifies:
            return Classes(self.model.config)
        return Embedding()

    def call(self, batch: Keywords, readout: Readout) -> Outputs:
        output = self.output(batch)
        if not isinstance(readout, Embedding):
            return readout.outputs(output, len(batch[self.model.main_input_name]))
        final = next(x for name, x in output.items() if name != "loss")
        return {"behavior": self.embedding(final, batch)}

    def output(self, batch: Keywords) -> Any:
        return self.model(**self.all_placed(batch))

    def embedding(self, final: Tensor, batch: Keywords) -> Tensor:
        """From the final activations, or the logits of a head on each token, to `[row, width]`."""
        return self.pool(final, batch)


def find_stack(model: Any) -> list[nn.Module]:
    """A transformer's blocks or a convolutional network's stages, whatever other lists it has."""
    usual = [name for name in outermost_lists(model) if name.rpartition(".")[2] in _USUAL_NAMES]
    return find_blocks(model, usual[0] if len(usual) == 1 else None)


class Embedding(Readout):
    """One vector that stands for the input. The adapter computes it, since that takes the mask."""

    gives = "vector"


class Classes(Readout):
    """A classifier's probabilities, or its scores where it does not choose one of several."""

    def __init__(self, config: Any) -> None:
        self.labels = [str(config.id2label[index]) for index in range(config.num_labels)]
        chooses_one = config.problem_type in (None, "single_label_classification")
        if not chooses_one or config.num_labels == 1:
            self.gives = "vector"

    def read(self, output: Any) -> Tensor:
        logits = output.logits.float()
        return logits if self.gives == "vector" else logits.softmax(dim=-1)
