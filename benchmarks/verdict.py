"""How often the verdict is wrong: python benchmarks/verdict.py [SECTION ...] [--seeds 40]

Each seed is a whole `fit` and `compare`. The thresholds were set on seeds below 2,000.
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable
from functools import partial

from verdict_families import KEPT_BACK, SEEN, Family, draw

import manifold_steer as ms
from manifold_steer.concepts.templates import filled

PATHS = ["manifold", "linear"]

# Each names two values, and the model answers by copying. So neighbours' prompts share a word.
COPYING_TEMPLATES = (
    "Not {x} but {value}. I repeat, not {x} but",
    "{x} {value}, {x} {value}, {x}",
    "I saw a {x} and a {value}. Yes, a {x} and a",
    "From {x} to {value}, from {x} to",
    "The {x} or the {value}? The {x} or the",
    "First {x}, then {value}. First {x}, then",
    "{x} means {value}. So {x} means",
    "Swap {x} for {value}. Swap {x} for",
)


def synthetic(family: Family, seed: int) -> str:
    model, concept = draw(family, seed)
    try:
        manifold = ms.fit(model, concept, layer=0)
    except ValueError as error:
        if "columns" not in str(error):
            raise
        return "refused"
    return outcome(ms.compare(model, manifold, paths=PATHS, prompts=9, waypoints=13, seed=seed))


def invented_order(model: object, seed: int) -> str:
    """From 12 to 20 unrelated nouns in a random order, on a circle or a line."""
    chance = random.Random(seed)
    nouns = chance.sample(ms.concepts.grid(walks=1).words, chance.choice([12, 16, 20]))
    groups = [
        [(filled(template, nouns, i), noun) for i, noun in enumerate(nouns)]
        for template in chance.sample(COPYING_TEMPLATES, 4)
    ]
    concept = ms.Concept.from_groups(groups, nouns, chance.choice(["circle", "line"]))
    manifold = ms.fit(model, concept, layer=4)
    result = ms.compare(model, manifold, paths=PATHS, prompts=4, pairs=8, waypoints=7, seed=seed)
    return outcome(result)


def outcome(result: ms.Comparison) -> str:
    """The word "claimed", or else the first finding that stood in the way."""
    if result.claims_geometry:
        return "claimed"
    status = result.findings["status"]
    first = status.index[status != "holds"][0]
    return f"{first} {status[first]}"


def report(name: str, is_real: bool, run: Callable[[int], str], seeds: range) -> None:
    outcomes = Counter(map(run, seeds))
    claimed = outcomes.pop("claimed", 0)
    kind = "true" if is_real else "false"
    print(f"{name:40}{kind:>5} claims {claimed:3}/{len(seeds)}  {dict(outcomes) or ''}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=["seen", "kept-back", "nouns"])
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=2000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)

    for section in options.sections:
        print(f"\n{section}")
        if section == "nouns":
            run = partial(invented_order, ms.wrap("distilbert/distilgpt2"))
            report("invented order, shared cue words", False, run, seeds)
        else:
            for name, family in {"seen": SEEN, "kept-back": KEPT_BACK}[section].items():
                report(name, family.is_real, partial(synthetic, family), seeds)
