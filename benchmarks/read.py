"""How well `ms.read` tells tokens that have a place from those that have none, and its cost.

Run: python benchmarks/read.py
"""

import time

import torch
from transformers import AutoModelForCausalLM

import manifold_steer as ms
from manifold_steer.concepts.calendars import MONTHS

UNRELATED = [
    "I like bananas, and the dog ran home across the wet field.",
    "def area(radius): return 3.14 * radius ** 2",
    "The committee rejected the proposal because nobody could explain what it would cost.",
    "Stir the onions until they soften, then add the rice and a little stock.",
    "She tuned the violin, closed her eyes, and played the slow movement from memory.",
    "Copper conducts heat well, which is why good saucepans are often lined with it.",
]
WITH_MONTHS = [
    "We married in [[{}]]",
    "It rained all through [[{}]]",
    "The deadline is the end of [[{}]]",
    "Prices peaked last [[{}]]",
    "He was born on 3 [[{}]]",
    "The festival returns every [[{}]]",
    "According to the [[{}]]",
    "By late [[{}]]",
]


def month_words():
    """Months at their own token. The built-in concept is fitted at the token before."""
    groups = [[(text.format(month), month) for month in MONTHS] for text in WITH_MONTHS]
    return ms.Concept.from_groups(groups, MONTHS, "circle", name="month words")


def main():
    model = AutoModelForCausalLM.from_pretrained("gpt2", dtype=torch.float32)
    cases = [
        (ms.concepts.months(), 9, None),
        (ms.concepts.months(), 6, None),
        (ms.concepts.months(), [8, 9, 10], None),
        (ms.concepts.weekdays(), 9, None),
        (ms.concepts.letters(), 9, None),
        (month_words(), 4, "marked"),
        (ms.concepts.ages(), 9, None),
    ]
    print("| Concept | Layer | Unseen examples placed | Of those, rightly | Other tokens placed |")
    for concept, layer, position in cases:
        manifold = ms.fit(model, concept, layer, position=position)
        texts = [text.replace("[[", "").replace("]]", "") for text, _ in manifold.held_out]
        tokens = ms.read(model, manifold, texts)
        last = tokens[tokens["index"].shift(-1, fill_value=0) == 0]
        is_right = last["value"] == [value for _, value in manifold.held_out]
        is_placed = last["value"].notna()
        others = ms.read(model, manifold, UNRELATED)["value"].notna()
        print(
            f"| {manifold.name} | {layer} | {is_placed.mean():.0%} "
            f"| {is_right[is_placed].mean():.0%} | {others.sum()} of {len(others)} |"
        )

    manifold = ms.fit(model, ms.concepts.months(), 9)
    long_text = " ".join(UNRELATED * 8)
    for name, texts in [("6 sentences", UNRELATED), ("one long text", [long_text])]:
        ours = seconds(ms.read, model, manifold, texts)
        plain = seconds(ms.features, model, texts, 9)
        print(f"{name}: {ours:.2f} s, or {ours / plain:.2f} times a pass of ms.features")


def seconds(function, *arguments):
    """The least CPU time of three calls."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


if __name__ == "__main__":
    main()
