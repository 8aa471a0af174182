"""Writing and judging the samples of one row, with all else held the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from manifold_steer.concepts.texts import Text
from manifold_steer.evaluation.dials.scores import Reference, Row
from manifold_steer.manifolds.binding import Binding
from manifold_steer.manifolds.dials.judges import Judge
from manifold_steer.manifolds.dials.offsets import adding
from manifold_steer.manifolds.dials.sampling import Samples, write_samples
from manifold_steer.running import scope
from manifold_steer.running.intervention import Intervention


@dataclass(frozen=True, kw_only=True)
class Bench:
    """The model, prompts, judge and sampling that all rows of a comparison share."""

    binding: Binding
    prompts: Sequence[Text]
    samples: int  # for each prompt and value
    judge: Judge
    reference: Reference
    options: Mapping[str, Any]
    seed: int

    @cached_property
    def each_prompt(self) -> list[Text]:
        """The prompt of each sample at one value."""
        return [prompt for prompt in self.prompts for _ in range(self.samples)]

    def steered(self, meaning: str, offsets: Tensor) -> Row:
        """The row that adds offsets `[value, width]`."""
        parts = [part for part in self.binding.parts if offsets[:, part.columns].any()]
        return self._row(meaning, self.write(adding(parts, offsets), len(offsets)))

    def prompted(self, meaning: str, asked: Sequence[Sequence[Text]]) -> Row:
        """The row in which the model is shown `asked[value][prompt]`, and nothing is written."""
        shown = [text for texts in asked for text in texts for _ in range(self.samples)]
        return self._row(meaning, self.write(Intervention(), len(asked), shown))

    def unsteered(self) -> Row:
        return self._row("the model as it is", self.write(Intervention(), 1), is_steered=False)

    def write(
        self, intervention: Intervention, targets: int, shown: Sequence[Text] | None = None
    ) -> Samples:
        """Samples in the order (target, prompt, sample), from edits with a row for each target."""
        rows = torch.arange(targets).repeat_interleave(len(self.each_prompt))
        with scope.fresh():
            return write_samples(
                self.binding.adapter.language(),
                self.each_prompt * targets,
                intervention.part(rows),
                options=self.options,
                seed=self.seed,
                shown_to_model=shown,
            )

    def _row(self, meaning: str, samples: Samples, is_steered: bool = True) -> Row:
        judged = self.judge(samples.whole_texts)
        return Row(meaning, samples, judged, self.reference, len(self.prompts), is_steered)
