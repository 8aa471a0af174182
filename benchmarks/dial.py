"""The dial's figures in docs/results.md, on prompts, samples and judges that no fit or tuning used.

python benchmarks/dial.py SECTION... [--data FOLDER] [--dtype bfloat16] [--out FOLDER]

The folder of data holds sst5.csv (text, stars, split) and cefr.csv (text, level, split).
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

import manifold_steer as ms

GPT2 = "openai-community/gpt2"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTIMENT_JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
FITTED_TEXTS = 1500
REAL_TEXTS = 200  # at each value
SAMPLES = 25  # for each of the 8 default prompts, so 200 at each value
MORE_SAMPLES = {"tuned-stars": 50}  # where two small gaps are set against each other


@cache
def model(name: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, arguments.dtype))


@cache
def sentiment_judge() -> Any:
    return pipeline("text-classification", SENTIMENT_JUDGE)


def rated(file: str, column: str, fitted: int = FITTED_TEXTS) -> ms.Concept:
    """Some training sentences to fit, and test sentences to compare with, at whole levels."""
    table = pd.read_csv(arguments.data / file).sample(frac=1, random_state=0)
    table[column] = table[column].astype(int)  # a mean of two ratings may be a half
    each = fitted // table[column].nunique()
    train = table[table.split == "train"].groupby(column).head(each)
    test = table[table.split != "train"].groupby(column).head(REAL_TEXTS)
    both = pd.concat([train, test])
    is_held_out = both.split != "train"
    return ms.Concept.from_texts(both.text, both[column], held_out=is_held_out, name=column)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the CPU seconds that it took."""
    start = time.process_time()
    return work(), time.process_time() - start


def kept(title: str, make: Callable[[], ms.Manifold]) -> ms.Manifold:
    """A manifold from the output folder, so that sections can be run one by one."""
    path = arguments.out / f"{title}-{arguments.dtype}.safetensors"
    if not path.exists():
        manifold, seconds = timed(make)
        print(f"{title}: {seconds:.0f} CPU seconds, layers {manifold.layers}", flush=True)
        manifold.save(path)
    return ms.load(path)


def report(title: str, name: str, dial: ms.Manifold, paths: list[str], judge: Any = None) -> None:
    result = ms.compare(
        model(name),
        dial,
        paths=arguments.paths or paths,
        judge=judge,
        samples=MORE_SAMPLES.get(title, SAMPLES),
        seed=2,
    )
    levels = result.levels.to_string(index=False, float_format="{:.3f}".format)
    print(f"\n== {title} ({arguments.dtype})\n{result}\n\n{levels}\n", flush=True)
    print(*result.findings.sentence, sep="\n")
    print({path: row.meaning for path, row in result.rows.items()}, flush=True)
    for suffix in ("html", "json"):
        result.save(arguments.out / f"{title}-{'-'.join(result.rows)}.{suffix}")


def line(title: str, name: str, concept: ms.Concept, paths: list[str], judge: Any = None) -> None:
    """A dial as `fit` gives it, and then tuned. Every setting is the default."""
    fitted = kept(title, lambda: ms.fit(model(name), concept))
    report(title, name, fitted, ["manifold"], judge)
    tuned = kept(f"tuned-{title}", lambda: ms.tune(model(name), fitted))
    report(f"tuned-{title}", name, tuned, paths, judge)


def stars() -> None:
    paths = ["manifold", "linear", "vector", "prompt"]
    line("stars", GPT2, rated("sst5.csv", "stars"), paths, sentiment_judge())


def graded_stars() -> None:
    """The tuned dial again, under the default judge, which tells two stars from one."""
    tuned = ms.load(arguments.out / f"tuned-stars-{arguments.dtype}.safetensors")
    report("graded-stars", GPT2, tuned, ["manifold"])


def chat() -> None:
    line("chat", CHAT, rated("sst5.csv", "stars"), ["manifold", "vector"], sentiment_judge())


def reading() -> None:
    line("reading", GPT2, rated("cefr.csv", "level"), ["manifold", "vector"])


def circle(name: str) -> None:
    fitted = kept(name, lambda: ms.fit(model(GPT2), getattr(ms.concepts, name)()))
    tuned = kept(f"tuned-{name}", lambda: ms.tune(model(GPT2), fitted, fluency=1.3))
    report(name, GPT2, tuned, ["manifold", "linear"])


@torch.no_grad()
def plain_pass(texts: list[str]) -> None:
    """The model's own forward call, in batches of 32 that are sorted by length."""
    tokenizer = AutoTokenizer.from_pretrained(GPT2, pad_token="<|endoftext|>")
    ordered = sorted(texts, key=lambda text: len(tokenizer.encode(text)))
    for start in range(0, len(ordered), 32):
        model(GPT2)(**tokenizer(ordered[start : start + 32], padding=True, return_tensors="pt"))


def speed() -> None:
    gpt2, concept = model(GPT2), rated("sst5.csv", "stars", fitted=1000)
    dial, fitting = timed(lambda: ms.fit(gpt2, concept))
    _, plain = timed(lambda: plain_pass([text for text, _ in concept.examples]))
    print(f"fit: {fitting:.0f} CPU seconds, {fitting / plain:.2f} plain passes", flush=True)

    for rows in (1, 16):
        ids = torch.tensor([[464, 7541, 373]] * rows)  # "The hotel was"
        options = {"min_new_tokens": 40, "max_new_tokens": 40, "pad_token_id": 0}

        def unsteered(ids: torch.Tensor = ids, options: dict[str, int] = options) -> None:
            gpt2.generate(ids, attention_mask=torch.ones_like(ids), **options)

        def steered() -> None:
            with ms.steering(gpt2, dial, to=5):
                unsteered()

        # The two alternate, so that a change in the machine's load falls on both.
        ratios = [timed(steered)[1] / timed(unsteered)[1] for _ in range(15)]
        low, middle, high = statistics.quantiles(ratios)
        print(f"steered over unsteered, batch of {rows}: {middle:.3f} ({low:.3f} to {high:.3f})")


SECTIONS: dict[str, Callable[[], None]] = {
    "stars": stars,
    "graded-stars": graded_stars,
    "emotions": lambda: circle("emotions"),
    "seasons": lambda: circle("seasons"),
    "chat": chat,
    "reading": reading,
    "speed": speed,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=SECTIONS)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--out", type=Path, default=Path("dial-results"))
    parser.add_argument("--paths", nargs="+", help="rows to score, in place of a section's own")
    arguments = parser.parse_args()
    for section in arguments.sections:
        SECTIONS[section]()
