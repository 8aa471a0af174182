"""Fit, steer and intervene on a model that stays on NDIF. Set NDIF_API_KEY first.

python examples/remote_nnsight.py [model] [layer]
"""

import sys

from nnsight import TransformersModel

import manifold_steer as ms

name = sys.argv[1] if len(sys.argv) > 1 else "gpt2"
layer = int(sys.argv[2]) if len(sys.argv) > 2 else 10

model = TransformersModel(name, task="text-generation")  # a config and a tokenizer; no weights
remote = ms.wrap(model, remote=True)

# One request.
months = ms.fit(remote, ms.concepts.months(), layer=layer)
print(months)

# One request for each path. The manifold passes through the months between; the line jumps.
for path in ("manifold", "linear"):
    run = ms.steer(remote, months, "Sales rose again in", "January", "June", path, waypoints=6)
    said = [months.values[i] for i in run.probs[0, :, :-1].argmax(-1)]
    print(f"{path}: {', '.join(said)}")

# A trace of your own, in which the write is one line.
blocks = model.transformer.h if hasattr(model, "transformer") else model.model.layers
prompt = "The harvest festival is held in"
with model.generate(prompt, max_new_tokens=8, do_sample=False, remote=True) as tracer:
    h = blocks[layer].output
    h[:, -1] = months.write(h[:, -1], to="February")
    ids = tracer.result.save()
print(model.tokenizer.decode(ids[0]))
