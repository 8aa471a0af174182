"""Time and peak memory at the usual size and at ten times it, each in a process of its own.

    python benchmarks/scale.py [JOB ...]

The language models are small and random, so that what grows is our own work and not the model's.
Each job is a function that sets itself up, and returns the call to time.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import AutoTokenizer, BertConfig, BertForMaskedLM, GPT2Config, GPT2LMHeadModel

import manifold_steer as ms
from manifold_steer.cli.commands import main

Call = Callable[[], Any]
VOCABULARY = 8192
TWO = ["manifold", "linear"]
JOBS: dict[str, tuple[Callable[[int], Call], int, str]] = {}
folder = Path()  # a temporary one, once a job runs


def job(usual: int, unit: str) -> Callable[[Callable[[int], Call]], None]:
    return lambda function: JOBS.update({function.__name__: (function, usual, unit)})


@cache
def model(vocabulary: int = VOCABULARY) -> Any:
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    config = GPT2Config(n_embd=128, n_layer=3, n_head=4, vocab_size=vocabulary, **ends)
    return ms.wrap(GPT2LMHeadModel(config), AutoTokenizer.from_pretrained("gpt2"))


def whole_model() -> Any:
    """With GPT-2's whole vocabulary, for jobs that bring prompts or a tokenizer of their own."""
    return model(50257)


@cache
def words() -> list[str]:
    """Those that the small model can spell, with and without a space."""
    tokenizer = model().tokenizer
    spaced = tokenizer.batch_decode([[token] for token in range(VOCABULARY)])
    found = [x[1:] for x in spaced if x[0] == " " and x[1:].isalpha() and x.islower()]
    return [x for x in found if len(bare := tokenizer.encode(x)) > 1 or bare[0] < VOCABULARY]


def sentences(count: int, length: int = 20) -> list[str]:
    chosen = np.random.default_rng(0).choice(words(), (count, length))
    return [" " + " ".join(row) for row in chosen]


def concept(prompts: int, values: int = 12) -> ms.Concept:
    ids = torch.randint(VOCABULARY, (prompts, 13)).tolist()
    return ms.Concept([(x, words()[row % values]) for row, x in enumerate(ids)], words()[:values])


def inputs(prompts: int) -> list[list[int]]:
    return torch.randint(VOCABULARY, (prompts, 13)).tolist()


def rated(texts: int) -> pd.DataFrame:
    return pd.DataFrame({"review": sentences(texts), "stars": np.arange(texts) % 5 + 1})


def dial(texts: int = 100) -> ms.Manifold:
    table = rated(texts)
    return ms.fit(whole_model(), ms.Concept.from_texts(table.review, table.stars))


def seasonal(length: int, phase: float = 0) -> pd.Series:
    values = np.sin(np.arange(length) * np.pi / 6 + phase) + np.random.normal(0, 0.1, length)
    return pd.Series(values, pd.date_range("1980", periods=length, freq="h"))


@job(1000, "prompts")
def fit(size: int) -> Call:
    examples = concept(size)
    return lambda: ms.fit(model(), examples, 1)


@job(1000, "prompts")
def scan(size: int) -> Call:
    examples = concept(size)
    return lambda: ms.scan(model(), examples)


@job(1000, "prompts")
def steer(size: int) -> Call:
    manifold = ms.fit(model(), concept(36), 1)
    return lambda: ms.steer(model(), manifold, inputs(size), 0, 5, waypoints=5).to_frame()


@job(1000, "prompts by 500 waypoints")
def steer_from_own_places(size: int) -> Call:
    manifold = ms.fit(model(), concept(36), 1)
    return lambda: ms.steer(model(), manifold, inputs(size), None, 5, waypoints=500)


@job(100, "values")
def fit_and_compare(size: int) -> Call:
    examples = concept(3 * size, size)
    return lambda: str(ms.compare(model(), ms.fit(model(), examples, 1), inputs(16), paths=TWO))


@job(50, "waypoints")
def compare_to_page(size: int) -> Call:
    manifold, page = ms.fit(model(), concept(36), 1), folder / "page.html"
    return lambda: ms.compare(model(), manifold, inputs(16), waypoints=size, paths=TWO).save(page)


@job(200, "texts of 100 tokens")
def read_to_page(size: int) -> Call:
    manifold, texts = ms.fit(model(), concept(36), 1), sentences(size, 100)
    return lambda: ms.read(model(), manifold, texts).save(folder / "page.html")


@job(2000, "texts")
def fit_dial(size: int) -> Call:
    return lambda: dial(size)


@job(500, "texts")
def tune_dial(size: int) -> Call:
    table, fitted = rated(size), dial()
    return lambda: ms.tune(whole_model(), fitted, ms.Concept.from_texts(table.review, table.stars))


@job(200, "texts")
def generate(size: int) -> Call:
    fitted, prompts = dial(), sentences(size // 5, 5)
    return lambda: ms.generate(whole_model(), fitted, prompts, [1, 2, 3, 4, 5])


@job(2, "samples")
def compare_dial_to_page(size: int) -> Call:
    fitted, prompts = dial(), sentences(8, 5)

    def call() -> None:
        options = {"judge": lambda texts: [len(text) for text in texts], "samples": size}
        paths = [*TWO, "vector"]
        ms.compare(whole_model(), fitted, prompts, paths=paths, **options).save(
            folder / "page.html"
        )

    return call


@job(1000, "prompts")
def fit_and_steer_bert(size: int) -> Call:
    sizes = {"hidden_size": 128, "num_hidden_layers": 3, "num_attention_heads": 4}
    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    bert = ms.wrap(BertForMaskedLM(BertConfig(intermediate_size=512, **sizes)), tokenizer)
    months, prompts = ms.concepts.months().values, sentences(size, 12)
    examples = ms.Concept([(x, months[row % 12]) for row, x in enumerate(prompts)], months)
    return lambda: ms.steer(bert, ms.fit(bert, examples, 1), prompts, 0, 5, waypoints=5)


@job(60, "series")
def move(size: int) -> Call:
    bolt = ms.wrap("amazon/chronos-bolt-tiny")
    seasons = ms.fit(bolt, ms.Concept.from_series(seasonal(400), period=12), layer=2)
    series = [seasonal(400, phase) for phase in range(size)]
    return lambda: ms.move(bolt, seasons, series, later=2).save(folder / "page.html")


@job(50_000, "rows")
def read_concept_file(size: int) -> Call:
    rated(size).to_csv(path := folder / "reviews.csv", index=False)
    return lambda: ms.Concept.read(path, text="review", value="stars", kind="texts")


@job(50_000, "rows")
def read_series_file(size: int) -> Call:
    seasonal(size).rename("level").rename_axis("date").to_csv(path := folder / "series.csv")
    return lambda: ms.signals.as_series(path)


def command(*arguments: object) -> Call:
    whole = whole_model()
    whole.model.save_pretrained(folder / "model")
    whole.tokenizer.save_pretrained(folder / "model")
    sys.argv = ["manifold-steer", *map(str, (arguments[0], folder / "model", *arguments[1:]))]
    return main


@job(1000, "rows")
def command_compare(size: int) -> Call:
    table = pd.DataFrame({"prompt": sentences(size), "value": np.resize(words()[:12], size)})
    table.to_csv(path := folder / "words.csv", index=False)
    return command("compare", path, "--layer", 1, "--out", folder / "page.html")


@job(2000, "rows")
def command_generate(size: int) -> Call:
    rated(size).to_csv(path := folder / "reviews.csv", index=False)
    return command("generate", path, "--text", "review", "--value", "stars")


def measure(name: str, size: int) -> tuple[float, float]:
    """CPU seconds, and the whole process's peak in GB."""
    global folder
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as temporary, redirect_stdout(StringIO()):
        folder = Path(temporary)
        call = JOBS[name][0](size)
        start = time.process_time()
        call()
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_own_process(name: str, size: int) -> list[float]:
    arguments = [sys.executable, __file__, "--measure", name, str(size)]
    printed = subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout
    return [float(x) for x in printed.split()]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(*measure(sys.argv[2], int(sys.argv[3])))
        sys.exit()
    print("| Job | Usual size | Time grows by | Peak memory, GB | Seconds |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or JOBS:
        _, usual, unit = JOBS[name]
        (seconds, peak), (more, higher) = (in_own_process(name, x) for x in (usual, 10 * usual))
        print(
            f"| {name} | {usual:,} {unit} | {more / seconds:.1f} | {peak:.2f} to {higher:.2f} "
            f"| {seconds:.1f} to {more:.1f} |",
            flush=True,
        )
