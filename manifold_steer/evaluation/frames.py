"""A comparison as a table in long form."""

from typing import TYPE_CHECKING

import pandas as pd

from manifold_steer.manifolds.frames import place_columns

if TYPE_CHECKING:
    from manifold_steer.evaluation.comparison import Comparison


def comparison_frame(result: "Comparison") -> pd.DataFrame:
    """A row for each path, score, input and pair of ends."""
    space = result.manifold.space
    inputs = pd.DataFrame({"input": range(len(result.inputs))})
    if prompts := next(iter(result.examples.values())).prompts:
        inputs["prompt"] = prompts
    pairs = pd.DataFrame(
        {
            "pair": range(len(result.pairs)),
            "start": place_columns(space, result.pairs[:, 0])["value"],
            "end": place_columns(space, result.pairs[:, 1])["value"],
        }
    )
    cells = inputs.merge(pairs, how="cross")
    frames = [
        cells.assign(path=path, score=name, value=score.flatten().numpy())
        for path, scores in result.scores.items()
        for name, score in scores.items()
    ]
    return pd.concat(frames, ignore_index=True)[["path", *cells, "score", "value"]]
