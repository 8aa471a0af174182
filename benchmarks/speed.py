"""Time each feature against a stated baseline in the same run.

    python benchmarks/speed.py [SECTION ...] [--one-thread]

A baseline that would take many minutes is timed on part of the job and scaled; its cost is linear.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import hook_loop
import torch
from transformers import AutoModelForCausalLM

import manifold_steer as ms
from manifold_steer.geometry import geodesic
from manifold_steer.manifolds import writes
from manifold_steer.manifolds.binding import bind
from manifold_steer.running import interpolation, records

Row = tuple[str, str, float, float]  # what, the baseline's name, its seconds, ours
HOOK = "batched hook"
PRODUCTS = "the bare matrix products of every waypoint"
clock = time.perf_counter

_OPENINGS = (
    "According to the report,",
    "As far as we know,",
    "Much to our surprise,",
    "Earlier this year, though,",
)
_ENDINGS = (
    "sales rose in May and again in",
    "the work began in March and ran into",
    "it rained in late June and early",
    "the vote was moved from April to",
)
PROMPTS = [f"{opening} {ending}" for opening in _OPENINGS for ending in _ENDINGS]


def timed(call: Callable[[], Any], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def cold(model: Any, call: Callable[[], Any], repeats: int = 1) -> float:
    """With the check against the plain hook, as in a first call."""
    module = ms.wrap(model).module

    def again() -> None:
        records._records.pop(module, None)
        call()

    return timed(again, repeats)


@cache
def hugging_face(name: str = "gpt2") -> Any:
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


@cache
def months(layer: int = 9) -> ms.Manifold:
    return ms.fit(hugging_face(), ms.concepts.months(), layer)


def without_replay(model: Any) -> Any:
    adapter = ms.wrap(model)
    adapter.replays = dict  # type: ignore[method-assign]
    return adapter


def on_the_hook(call: Callable[[Any], Any], model: Any) -> float:
    """Seconds for a call of ours with no replay, and with every distinct waypoint run."""
    with patch.object(interpolation, "_is_suited", lambda adapter: False):
        return timed(partial(call, without_replay(model)))


@cache
def products_time() -> float:
    """Seconds for the bare matrix products of one waypoint of GPT-2, from layer 9."""
    model = hugging_face()
    weights = [p for block in model.transformer.h[10:] for p in block.parameters() if p.ndim == 2]
    operands = [(torch.randn(400, len(w)), w) for w in weights]
    # In tiles, which is the head's fastest form on a CPU.
    operands += [(operands[0][0], w.T) for w in model.lm_head.weight.split(512)]
    with torch.no_grad():
        return timed(lambda: [(x @ w).shape for x, w in operands], 5) / 400


def hook_time(model: Any, manifold: ms.Manifold, prompts: list[str], waypoints: int) -> float:
    """Seconds for each prompt and waypoint."""
    ids = ms.wrap(model).tokens(prompts)  # type: ignore[attr-defined]
    points = manifold.point(manifold.values[:1] * waypoints)
    return timed(lambda: hook_loop.sweep(model, manifold, ids, points, torch.arange(48))) / (
        len(ids) * waypoints
    )


def steering(
    label: str, model: Any, layer: int, held: Any = None, whole: bool = False
) -> Iterator[Row]:
    held = held or model
    manifold = ms.fit(held, ms.concepts.months(), layer)
    tokens = sum(map(len, ms.wrap(held).tokens(PROMPTS))) / len(PROMPTS)  # type: ignore[attr-defined]
    label, each = (
        f"{label}, layer {layer}, {tokens:.1f} tokens",
        hook_time(model, manifold, PROMPTS, 25),
    )
    yield (
        f"{label}: one steer",
        HOOK,
        each * 16 * 50,
        cold(held, lambda: ms.steer(held, manifold, PROMPTS, "January", "June"), 3),
    )
    two = ["manifold", "linear"]
    yield (
        f"{label}: 20 pairs, 2 paths",
        HOOK,
        each * 16 * 50 * 40,
        cold(held, lambda: str(ms.compare(held, manifold, PROMPTS, pairs=20, paths=two))),
    )
    if whole:
        ours = cold(held, lambda: str(ms.compare(held, manifold, PROMPTS)))
        yield f"{label}: default compare", HOOK, each * 16 * 50 * 21 * 6, ours
        yield "the same", PRODUCTS, products_time() * 16 * 50 * 21 * 6, ours


def gpt2() -> Iterator[Row]:
    yield from steering("GPT-2", hugging_face(), 9, whole=True)


def smollm() -> Iterator[Row]:
    yield from steering("SmolLM2-135M", hugging_face("HuggingFaceTB/SmolLM2-135M"), 26)


def backends() -> Iterator[Row]:
    from transformer_lens import HookedTransformer
    from transformer_lens.model_bridge import TransformerBridge

    yield from steering(
        "HookedTransformer", HookedTransformer.from_pretrained("gpt2", device="cpu"), 9
    )
    yield from steering(
        "TransformerBridge",
        TransformerBridge.boot_transformers("openai-community/gpt2", device="cpu"),
        9,
    )
    import nnsight

    yield from steering("nnsight", hugging_face(), 9, held=nnsight.NNsight(hugging_face()))


def sizes() -> Iterator[Row]:
    """The chord repeats no point, so it gains only from replay and interpolation."""
    model, manifold = hugging_face(), months()
    each = hook_time(model, manifold, PROMPTS, 25)
    ours = cold(model, lambda: ms.compare(model, manifold, PROMPTS, pairs=20, paths="linear"))
    yield "20 pairs, chord alone", HOOK, each * 16 * 50 * 20, ours
    yield "the same", PRODUCTS, products_time() * 16 * 50 * 20, ours
    baseline = hook_time(model, manifold, PROMPTS[:1], 150) * 500
    call = partial(ms.steer, model, manifold, PROMPTS[:1], 0, 5, waypoints=500)
    yield "one steer, 1 prompt × 500 waypoints", HOOK, baseline, cold(model, call, 2)


def one_prompt() -> Iterator[Row]:
    """As in a notebook: 24 calls in a row, each with a longer prompt. The checks are counted."""
    model, manifold = hugging_face(), months()
    words = " and ".join(_ENDINGS).split()
    prompts = [" ".join(words[:count]) for count in range(5, 29)]

    def one_by_one(waypoints: int) -> None:
        for prompt in prompts:
            ms.steer(model, manifold, [prompt], 0, 5, waypoints=waypoints)

    for count in (10, 2):
        baseline = sum(hook_time(model, manifold, [prompt], count) * count for prompt in prompts)
        ours = cold(model, partial(one_by_one, count))
        yield f"one prompt, a new length each time, {count} waypoints", HOOK, baseline, ours


def word() -> Iterator[Row]:
    model, two = hugging_face(), ["manifold", "linear"]
    marked = ms.fit(model, ms.concepts.months(marked=True), 3)
    prompts = [x.replace("May", "[[May]]") for x in PROMPTS if "May" in x]
    each = hook_time(model, months(3), [x for x in PROMPTS if "May" in x], 50)
    yield (
        "compare with the write at a word, layer 3: 4 prompts, 10 pairs, 2 paths",
        HOOK,
        each * 4 * 50 * 20,
        cold(model, lambda: ms.compare(model, marked, prompts, pairs=10, paths=two)),
    )


def several_tokens() -> Iterator[Row]:
    model = hugging_face()
    french = "janvier février mars avril mai juin juillet août septembre octobre novembre décembre"
    names = dict(zip(months().values, french.split(), strict=True))
    examples = [(x, names[month]) for x, month in ms.concepts.months().examples]
    longer = ms.fit(model, ms.Concept(examples, list(names.values()), "circle"), 9)
    one, several = (
        cold(model, partial(ms.steer, model, manifold, PROMPTS, 0, 5))
        for manifold in (months(), longer)
    )
    yield "one steer, values of several tokens (French months)", "values of one", one, several


def walks() -> Iterator[Row]:
    model = hugging_face()
    grid = ms.fit(model, ms.concepts.grid(5, 5, walks=2), 10)
    prompts = [x for x, _ in grid.held_out]
    ours = cold(model, lambda: ms.compare(model, grid, paths="manifold", pairs=20))
    yield (
        "5 walks of 768 tokens, 20 pairs",
        HOOK,
        hook_time(model, grid, prompts[:2], 2) * 5 * 20 * 50,
        ours,
    )

    nodes = grid.space.coordinates
    pairs = len(nodes) * (len(nodes) - 1) // 2
    singly = timed(
        lambda: [
            geodesic.geodesics(grid.spline, nodes[[i]], nodes[[-i]], 151) for i in range(1, 11)
        ]
    )
    yield (
        f"geodesics, {pairs} pairs",
        "one pair at a time",
        singly * pairs / 10,
        timed(lambda: geodesic.arc_lengths(grid.spline, nodes)),
    )


def fitting() -> Iterator[Row]:
    model, concept = hugging_face(), ms.concepts.months()
    tokenizer = ms.wrap(model).tokenizer  # type: ignore[attr-defined]

    @torch.no_grad()
    def capture() -> None:
        for start in range(0, len(concept.examples), 12):  # a template at a time: no padding
            ids = tokenizer(
                [x for x, _ in concept.examples[start : start + 12]], return_tensors="pt"
            ).input_ids
            model(ids, output_hidden_states=True, logits_to_keep=1).logits.softmax(-1)

    months()  # The first fit of a process also imports what it needs.
    baseline, one_pass = "a batched pass over the prompts", timed(capture, 2)
    yield "fit, 180 prompts", baseline, one_pass, timed(lambda: ms.fit(model, concept, 9), 2)
    yield "scan, 12 layers", baseline, one_pass, cold(model, lambda: ms.scan(model, concept), 2)


def optimising() -> Iterator[Row]:
    model, manifold = hugging_face(), months()
    places = torch.linspace(0, 5, 20, dtype=torch.float64)[None, :, None]
    to = writes.Destination(manifold.spline(places), places)

    def step(held: Any) -> float:
        runner = bind(held, manifold, None).runner(PROMPTS)
        edits = writes.intervention(manifold.parts(), "subspace", to)
        return timed(
            lambda: runner.total_loss(edits, lambda x: x.outputs["behavior"][..., 0].sum()), 2
        )

    yield (
        "a pullback step, 16 prompts × 20 targets",
        "the same step on the hook",
        step(without_replay(model)),
        step(model),
    )
    slow, fast = (
        timed(lambda m=m: ms.tune(m, manifold, ms.concepts.months(), penalties=[0.3], steps=4))
        for m in (without_replay(model), model)
    )  # type: ignore[misc]
    yield "tune, 4 steps and its validation", "the same call on the hook", slow, fast


def generation() -> Iterator[Row]:
    model, manifold = hugging_face(), months()
    ids = ms.wrap(model).tokenizer(PROMPTS[:1] * 4, return_tensors="pt")  # type: ignore[attr-defined]

    def generate() -> None:
        model.generate(**ids, max_new_tokens=24, min_new_tokens=24, do_sample=False, pad_token_id=0)

    def steered(positions: str | None) -> None:
        with ms.steering(model, manifold, to="October", positions=positions):
            generate()

    calls = (generate, lambda: steered(None), lambda: steered("generated"))
    plain, last, every = (
        torch.tensor([[timed(call) for call in calls] for _ in range(15)]).amin(0).tolist()
    )
    yield "generation, steered at the last token", "unsteered", plain, last
    yield "generation, steered at every token", "unsteered", plain, every


def forecasters() -> Iterator[Row]:
    """Every token is the site, so replay saves only the blocks below it."""
    sweep = ms.signals.factors.phase()
    series = sweep.at([0.5, 2.0, 3.0, 5.0])
    for name, layer in (
        ("amazon/chronos-bolt-tiny", 2),
        ("amazon/chronos-2", 9),
        ("google/timesfm-2.5-200m-pytorch", 16),
    ):
        model = ms.wrap(name)
        manifold = ms.fit(model, sweep, layer)

        def call(held: Any, manifold: ms.Manifold = manifold) -> None:
            two = ["manifold", "linear"]
            ms.compare(held, manifold, series[:2], pairs=2, waypoints=50, paths=two)

        yield (
            f"{name}, layer {layer}: compare, 2 series, 2 pairs, 2 paths",
            "the same call on the hook",
            on_the_hook(call, name),
            cold(model, partial(call, model)),
        )


def signals() -> Iterator[Row]:
    process = ms.signals.Process(512)
    singly = timed(lambda: [process.draw(1, 3, seed=i).render() for i in range(128)], 2) * 32
    ours = timed(lambda: process.draw(4096, 3, seed=0).render(), 2)
    yield "4,096 mixtures of 512 samples", "one at a time", singly, ours


def command() -> Iterator[Row]:
    def python(*arguments: str) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - start

    bare = min(python("-c", "import torch") for _ in range(3))
    run = ("-c", "from manifold_steer.cli.commands import main; main()")
    yield (
        "import, and reach ms.steer",
        "import torch",
        bare,
        min(python("-c", "import manifold_steer as ms; ms.steer") for _ in range(3)),
    )
    yield "manifold-steer --help", "import torch", bare, python(*run, "--help")
    held = [x for x, _ in months().held_out[::4]]
    with tempfile.TemporaryDirectory() as folder:
        ours = python(*run, "compare", "--layer", "9", "--out", f"{folder}/page.html")
    yield (
        "manifold-steer compare --layer 9, start to page",
        f"{HOOK}, the sweep alone",
        hook_time(hugging_face(), months(), held, 25) * 16 * 50 * 21 * 6,
        ours,
    )


def elsewhere(module: str) -> Callable[[], Iterator[Row]]:
    return lambda: importlib.import_module(module).rows()


SECTIONS = {
    f.__name__: f
    for f in (
        gpt2,
        smollm,
        sizes,
        one_prompt,
        word,
        several_tokens,
        walks,
        fitting,
        optimising,
        generation,
        forecasters,
        signals,
        command,
    )
}
SECTIONS |= {"score": elsewhere("score"), "backends": backends}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument(
        "--one-thread", action="store_true", help="and count CPU time, for a busy machine"
    )
    arguments = parser.parse_args()
    if arguments.one_thread:
        torch.set_num_threads(1)
        clock = time.process_time
    print("| Job | Baseline | Times faster | Seconds, baseline / ours |\n|---|---|---|---|")
    for section in arguments.sections or SECTIONS:
        for what, baseline, theirs, ours in SECTIONS[section]():
            print(
                f"| {what} | {baseline} | {theirs / ours:.3g} | {theirs:.3g} / {ours:.3g} |",
                flush=True,
            )
