"""The figures in docs/results.md, all on inputs that the fit never saw.

python benchmarks/quality.py [SECTION ...]
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd
import torch

import manifold_steer as ms
from manifold_steer.evaluation.layout import Layout
from manifold_steer.evaluation.order import against_shuffles

Row = dict[str, Any]
CONCEPTS = ("weekdays", "months", "letters", "ages")
TWO = ["manifold", "linear"]
model = cache(ms.wrap)


@cache
def fitted(name: str) -> ms.Manifold:
    return ms.fit(model("gpt2"), getattr(ms.concepts, name)(), layer=10)


def side_by_side(result: ms.Comparison, *scores: str) -> Row:
    return {score: " / ".join(f"{x:.3f}" for x in result.table[score]) for score in scores}


def concepts() -> Iterator[Row]:
    """GPT-2, layer 10; manifold / linear."""
    for name in CONCEPTS:
        result = ms.compare(model("gpt2"), fitted(name), paths=TWO)
        scores = side_by_side(result, "on_track", "visited", "tracking_error", "energy")
        yield {"concept": name, "accuracy": fitted(name).task.accuracy, **scores}


def isometry() -> Iterator[Row]:
    """GPT-2, layer 10; fitted / shuffled / random."""
    for name in CONCEPTS:
        table = ms.isometry(fitted(name)).table
        yield {"concept": name} | {c: " / ".join(f"{x:.3f}" for x in table[c]) for c in table}


def findings() -> Iterator[Row]:
    """GPT-2, layer 10; 8 prompts, 21 pairs and 13 waypoints."""
    for name in CONCEPTS:
        result = ms.compare(model("gpt2"), fitted(name), paths=TWO, prompts=8, waypoints=13)
        found = result.findings.drop("unseen")
        with_cues = replace(Layout.of(fitted(name)), sets=None, cue_free_points=None)
        yield {
            "concept": name,
            **{row.Index: f"{row.status} {row.figure:.3f}" for row in found.itertuples()},
            "order p": result.order.p_value,
            "values compared": result.order.values,
            "closeness with cues": against_shuffles(with_cues).closeness,
        }


YEAR_TEMPLATES = (
    "Between {x} and",
    "He played in {x} and",
    "The years {w}, {x},",
    "Results for {x} and",
    "It ran in {w}, {x} and",
    "She won in {x} and again in",
    "In the winter of {x} and the spring of",
    "It was built in late {x} or early",
)


def years(listed: bool = True, templates: Sequence[str] = YEAR_TEMPLATES) -> ms.Concept:
    """1950 to 1999, as listed values or as plain numeric labels."""
    values = range(1950, 2000)
    groups = [[(t.format(w=year - 2, x=year - 1), year) for year in values] for t in templates]
    return ms.Concept.from_groups(groups, values if listed else None, name="years")


def unseen() -> Iterator[Row]:
    """The share of writes that land on values which the fit left out."""
    phase = ms.signals.factors.phase()
    angles = phase.nodes()[0].values
    quarters = [angle for i, angle in enumerate(angles) if i % 12 in (5, 6, 7)]
    cases = {
        "ages": ("gpt2", ms.concepts.ages(), 10, range(13, 100, 7)),
        "years": ("gpt2", years(), 10, range(1953, 1999, 7)),
        "months": ("gpt2", ms.concepts.months(), 10, ["April", "September"]),
        "phase": ("amazon/chronos-bolt-tiny", phase, 2, quarters),
    }
    for name, (model_name, concept, layer, left_out) in cases.items():
        manifold = ms.fit(model(model_name), concept, layer, leave_out=left_out)
        result = ms.compare(model(model_name), manifold, paths="manifold", pairs=1, waypoints=2)
        yield {"concept": name, **result.findings.loc["unseen"]}


def labels() -> Iterator[Row]:
    """distilgpt2, layer 4; the share of writes whose top answer is the year that was asked for."""
    small = model("distilbert/distilgpt2")
    prompts = [prompt for prompt, _ in years().held_out[::13]]
    for templates in (YEAR_TEMPLATES, YEAR_TEMPLATES[:3], YEAR_TEMPLATES[:1]):
        row: Row = {"fitted templates": len(set(years(templates=templates).groups))}
        for column, listed in (("with values=", True), ("without", False)):
            manifold = ms.fit(small, years(listed, templates), layer=4)
            run = ms.steer(small, manifold, prompts, 1950, 1999, waypoints=50)
            row[column] = float((run.reached == run.coordinates.round()).double().mean())
        yield row


def graphs() -> Iterator[Row]:
    """GPT-2, 40 pairs; manifold / linear."""
    for name, layer in (("grid", 9), ("grid", 10), ("cylinder", 10)):
        manifold = ms.fit(model("gpt2"), getattr(ms.concepts, name)(), layer)
        result = ms.compare(model("gpt2"), manifold, paths=TWO, pairs=40)
        yield {
            "graph": name,
            "layer": layer,
            "neighbour mass": manifold.task.right_mass,
            **side_by_side(result, "visited", "drift", "on_track"),
            "order p": result.order.p_value,
        }


def scans() -> Iterator[Row]:
    """The layer that `scan` picks, and the on-track share there; manifold / linear."""
    for name in ("gpt2", "HuggingFaceTB/SmolLM2-135M"):
        for concept in (ms.concepts.weekdays(), ms.concepts.months()):
            manifold = ms.fit(model(name), concept)
            result = ms.compare(model(name), manifold, paths=TWO, waypoints=25, prompts=10)
            yield {
                "model": name,
                "concept": concept.name,
                "layer": manifold.layer,
                **side_by_side(result, "on_track"),
            }


def digits() -> Iterator[Row]:
    """Ages on SmolLM2, which splits them into digits, with no option; manifold / linear."""
    smol = model("HuggingFaceTB/SmolLM2-135M")
    manifold = ms.fit(smol, ms.concepts.ages())
    result = ms.compare(smol, manifold, paths=TWO, waypoints=13, prompts=5, pairs=12)
    yield {"layer": manifold.layer, **side_by_side(result, "on_track")}


def word() -> Iterator[Row]:
    """GPT-2, written at the month's own word; manifold / linear."""
    pairs = [(i, (i + 3 + i % 4) % 12) for i in range(0, 12, 2)] + [(1, 7), (9, 2)]
    for layer in range(6):
        manifold = ms.fit(model("gpt2"), ms.concepts.months(marked=True), layer)
        result = ms.compare(
            model("gpt2"), manifold, paths=TWO, pairs=pairs, waypoints=13, prompts=8
        )
        yield {"layer": layer, **side_by_side(result, "on_track", "visited")}


INVITATIONS = (
    "The harvest festival is held in",
    "The wedding will take place in",
    "Applications open in early",
    "The new season starts in",
    "The album is due out in",
    "School resumes in late",
    "The next election is scheduled for",
    "The museum will reopen in",
    "Our lease ends at the end of",
    "The best month to visit is",
)


@torch.no_grad()
def generation() -> Iterator[Row]:
    """GPT-2, layer 10, greedy; 10 prompts × 12 months. Perplexity is of the next 15 tokens."""
    wrapped: Any = model("gpt2")
    manifold, tokenizer = fitted("months"), wrapped.tokenizer

    def continued(prompt: str, rows: int) -> torch.Tensor:
        ids = torch.tensor(wrapped.tokens(prompt)).expand(rows, -1)
        return wrapped.model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=16,
            min_new_tokens=16,
            do_sample=False,
            pad_token_id=0,
        )

    for label in ("unsteered", "steered"):
        named, losses = [], []
        for prompt in INVITATIONS:
            if label == "steered":
                with ms.steering(wrapped, manifold, to=manifold.values):
                    ids = continued(prompt, 12)
            else:
                ids = continued(prompt, 1)
            firsts = [tokenizer.decode(row[-16]).strip() for row in ids.expand(12, -1)]
            named += [first == month for first, month in zip(firsts, manifold.values, strict=True)]
            logits = wrapped.model(ids, logits_to_keep=16).logits[:, :-1]
            losses.append(torch.nn.functional.cross_entropy(logits.mT, ids[:, -15:]))
        yield {
            "": label,
            "names the month": sum(named) / len(named),
            "perplexity": float(torch.stack(losses).mean().exp()),
        }


def tuning() -> Iterator[Row]:
    """GPT-2, layer 10; 12 pairs of 25 waypoints."""
    gains = []
    for name in CONCEPTS:
        tuned = ms.tune(model("gpt2"), fitted(name), getattr(ms.concepts, name)())
        before, after = (
            ms.compare(model("gpt2"), m, paths=TWO, pairs=12, waypoints=25).table
            for m in (fitted(name), tuned)
        )
        gains.append(
            {
                "tracking error, spline ÷ tuned": before.loc["manifold", "tracking_error"]
                / after.loc["manifold", "tracking_error"],
                "energy, chord ÷ spline": before.loc["linear", "energy"]
                / before.loc["manifold", "energy"],
                "energy, chord ÷ tuned": before.loc["linear", "energy"]
                / after.loc["manifold", "energy"],
                "energy, tuned ends' chord ÷ tuned": after.loc["linear", "energy"]
                / after.loc["manifold", "energy"],
                "side effects, tuned ÷ spline": after.loc["manifold", "side_effects"]
                / before.loc["manifold", "side_effects"],
            }
        )
        yield {"concept": name, **gains[-1]}
    yield {"concept": "geometric mean", **pd.DataFrame(gains).prod() ** (1 / len(gains))}


def pullback() -> Iterator[Row]:
    """GPT-2, layer 10; 4 pairs, 4 prompts and at most 60 iterations."""
    for name in CONCEPTS:
        result = ms.compare(
            model("gpt2"), fitted(name), paths=[ms.Pullback(steps=60)], pairs=4, prompts=4
        )
        yield {"concept": name, **result.examples["pullback"].notes}


SECTIONS = {
    section.__name__: section
    for section in (
        concepts,
        findings,
        unseen,
        labels,
        isometry,
        graphs,
        scans,
        digits,
        word,
        generation,
        tuning,
        pullback,
    )
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        table = pd.DataFrame(SECTIONS[section]()).to_string(
            index=False, float_format="{:.3f}".format
        )
        print(f"\n{section}: {SECTIONS[section].__doc__}\n{table}", flush=True)
