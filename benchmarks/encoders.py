"""Figures for docs/results.md. Name the parts to run: months, whisper or speed."""

import sys
import time
from collections.abc import Callable

import numpy as np
import torch

import manifold_steer as ms

MASKED = ("distilbert/distilbert-base-uncased", "google-bert/bert-base-uncased")


def months() -> None:
    """The built-in months at the layer that `fit` picks, scored on the held-out templates."""
    for model in MASKED:
        manifold = ms.fit(model, ms.concepts.months())
        result = ms.compare(
            model, manifold, paths=["manifold", "linear", "unsteered"], waypoints=25
        )
        print(manifold, result.table[["on_track", "tracking_error"]].round(3), sep="\n", flush=True)


def whisper() -> None:
    """The pitch of a note, in semitones above 220 Hz, at four lengths and levels of noise."""
    random = np.random.default_rng(0)

    def note(semitones: int, seconds: float) -> np.ndarray:
        phase = 2 * np.pi * 220 * 2 ** (semitones / 12) * np.arange(int(16000 * seconds)) / 16000
        return 0.3 * np.sin(phase) + 0.01 * seconds * random.normal(size=len(phase))

    pitches = [0, 5, 10, 15, 20]
    groups = [[(note(x, seconds), x) for x in pitches] for seconds in (1, 1.5, 2, 2.5)]
    concept = ms.Concept.from_groups(groups, pitches, name="pitch", held_out=[])
    print(ms.scan("openai/whisper-tiny", concept), flush=True)


def speed() -> None:
    """`steer` against a loop that runs the whole model under a hook, once for each waypoint."""
    model = ms.wrap(MASKED[0])
    manifold = ms.fit(model, ms.concepts.months(), layer=4)
    prompts = [f"{prompt} [MASK]." for prompt, _ in manifold.held_out]

    def loop(texts: list[str], waypoints: int) -> None:
        batch = model.tokenizer(texts, padding=True, return_tensors="pt")
        is_mask = batch.input_ids == model.tokenizer.mask_token_id
        for to in np.linspace(0, 5, waypoints).tolist():

            def hook(module: object, args: object, h: torch.Tensor, to: float = to) -> None:
                h[is_mask] = manifold.write(h[is_mask], to)

            with model.blocks[4].register_forward_hook(hook), torch.no_grad():
                model.model(**batch).logits[is_mask].softmax(dim=-1)

    def ours(texts: list[str], waypoints: int) -> None:
        ms.steer(model, manifold, texts, "January", "June", waypoints=waypoints)

    def seconds(run: Callable[[list[str], int], None], texts: list[str], waypoints: int) -> float:
        start = time.process_time()
        run(texts, waypoints)
        return time.process_time() - start

    for texts, waypoints in ((prompts[:1], 10), (prompts[::6], 50)):
        ours(texts, waypoints)  # The first call also checks the replay.
        ratio = seconds(loop, texts, waypoints) / seconds(ours, texts, waypoints)
        print(f"{len(texts)} prompts, {waypoints} waypoints: {ratio:.1f} times the loop's speed")


if __name__ == "__main__":
    parts = {"months": months, "whisper": whisper, "speed": speed}
    for name in sys.argv[1:] or parts:
        start = time.process_time()
        parts[name]()
        print(f"{name} took {time.process_time() - start:.0f} CPU seconds\n", flush=True)
