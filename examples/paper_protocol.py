"""The protocol of arXiv 2605.05115 on any model, beside the figures that it reports.

    python examples/paper_protocol.py meta-llama/Llama-3.1-8B [--remote]

As in the paper, every prompt is fitted and the steered prompts come from the same set. Its linear
arm replaces the whole activation, and its manifold arm only the subspace.
"""

import random
from typing import Any

import cyclopts
import pandas as pd

import manifold_steer as ms

# Llama 3.1 8B at layer 28. The manifold's figure (for R², the pullback's), then the chord's.
PUBLISHED = {
    "weekdays": {
        "isometry r": (0.99, 0.89),
        "summed energy": (0.34, 0.93),
        "pullback R²": (0.77, 0.42),
    },
    "months": {
        "isometry r": (0.89, 0.53),
        "summed energy": (0.36, 1.09),
        "pullback R²": (0.75, 0.32),
    },
    "letters": {
        "isometry r": (0.999, 0.71),
        "summed energy": (2.42, 6.95),
        "pullback R²": (0.78, 0.23),
    },
    "ages": {
        "isometry r": (0.999, 0.36),
        "summed energy": (5.21, 13.49),
        "pullback R²": (0.47, 0.24),
    },
    "grid": {"isometry r": (0.99, 0.90)},
    "cylinder": {"isometry r": (0.99, 0.81)},
}
INTERIOR = {"weekdays": 4, "months": 1, "letters": 1, "grid": 1}


def measure(
    model: Any, task: str, layer: int, pairs: int, prompts: int, walks: int, length: int, steps: int
) -> dict[str, Any]:
    if task in ("grid", "cylinder"):
        concept = getattr(ms.concepts, task)(walks=walks, length=length, read=1)
        manifold, inputs = ms.fit(model, concept, layer), []
    else:
        split = getattr(ms.concepts, task)("paper")
        concept = ms.Concept(
            split.examples + split.held_out, split.values, split.domain.kinds, name=task
        )
        inputs = [x for x, _ in random.Random(0).sample(concept.examples, prompts)]
        try:
            manifold = ms.fit(model, concept, layer, angles="circle" in concept.domain.kinds)
        except ValueError as error:
            if "scramble" not in str(error):
                raise
            print(f"{task}: the centroids' angles scramble the order, so values sit evenly.")
            manifold = ms.fit(model, concept, layer)
    print(manifold if manifold.task.is_done else f"{manifold}: the model does not do this task.")
    figures = {
        "isometry r": ms.isometry(manifold, anchors=100, interior=INTERIOR.get(task, 0)).table.loc[
            "fitted", ["arc", "linear"]
        ]
    }
    if not inputs:
        return figures
    result = ms.compare(model, manifold, inputs, paths=["manifold", "paper-linear"], pairs=pairs)
    figures["summed energy"] = result.table["energy_sum"]
    if model.gradients and steps:
        notes = []
        for start, end in result.pairs:  # each pair on prompts whose answer is its start
            own = [
                x
                for x, value in concept.examples
                if value == manifold.values[manifold.space.nearest(start)]
            ]
            notes.append(
                ms.steer(model, manifold, own[:prompts], start, end, ms.Pullback(steps=steps)).notes
            )
        means = pd.DataFrame(notes).mean()
        print(f"{task}: {means['converged']:.0%} of the pullbacks converged.")
        figures["pullback R²"] = means[["recovery", "chord_recovery"]]
    return figures


def main(
    model: str,
    *,
    remote: bool = False,
    layer: int | None = None,
    tasks: tuple[str, ...] = tuple(PUBLISHED),
    pairs: int = 50,
    prompts: int = 16,
    walks: int = 1000,
    walk_length: int = 2048,
    pullback_steps: int = 250,
) -> None:
    """The defaults are the paper's. The layer is 28 of 32, or the same share of another depth.

    The pullback needs gradients, so it is left out on NDIF.
    """
    wrapped, rows = ms.wrap(model, remote=remote), []
    layer = wrapped.depth * 28 // 32 if layer is None else layer
    for task in tasks:
        ours = measure(wrapped, task, layer, pairs, prompts, walks, walk_length, pullback_steps)
        for score, published in PUBLISHED[task].items():
            here = "{:.3f} / {:.3f}".format(*ours[score]) if score in ours else "not run"
            rows.append((task, score, here, "{} / {}".format(*published)))
    print(
        pd.DataFrame(rows, columns=["task", "manifold / linear", model, "published"]).to_string(
            index=False
        )
    )


if __name__ == "__main__":
    cyclopts.run(main)
