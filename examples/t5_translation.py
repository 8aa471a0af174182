"""Write a month into T5's encoder, and its German translation names that month."""

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import manifold_steer as ms

model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
task, names = "translate English to German: ", ms.concepts.months().values

sentences = ["We met in [[{}]].", "[[{}]] was cold.", "Prices rose in [[{}]] and then fell."]
examples = [(task + sentence.format(name), name) for sentence in sentences for name in names]
months = ms.fit(model, ms.Concept(examples, names, "circle"), layer=1, position="marked")

batch = tokenizer(task + "The festival takes place in March.", return_tensors="pt")
for name in names:
    with ms.steering(model, months, to=name, positions="[[March]]"):
        (translation,) = model.generate(**batch, max_new_tokens=20)
    print(f"{name:>9}: {tokenizer.decode(translation, skip_special_tokens=True)}")
