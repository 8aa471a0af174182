"""Ask a model for one to five stars, and have another model judge what it wrote.

python examples/dial.py [MODEL]
"""

import sys

import manifold_steer as ms

model = ms.wrap(sys.argv[1] if len(sys.argv) > 1 else "gpt2")
stars = ms.fit(model, ms.concepts.sentiment())

texts = ms.generate(
    model, stars, "The hotel was", to=[1, 2, 3, 4, 5], samples=8, judge="default", max_new_tokens=16
)
for asked, samples in texts.groupby("to"):
    first = " ".join(samples.text.iloc[0].split())
    print(f"asked {asked}, judged {samples.judged.mean():.1f} on average: The hotel was {first}")
