"""Steer a HookedTransformer from January to June, and generate with the month set."""

from transformer_lens import HookedTransformer

import manifold_steer as ms

model = HookedTransformer.from_pretrained("gpt2")
months = ms.fit(model, ms.concepts.months(), layer=10)

run = ms.steer(model, months, ["Sales rose in May and again in"], start="January", end="June")
print(*dict.fromkeys(months.values[i] for i in run.probs[0, :, :-1].argmax(-1)), sep=" > ")
run.plot().write_html("january-to-june.html")

with ms.steering(model, months, to="February"):
    print(model.generate("The harvest festival is held in", do_sample=False, verbose=False))
