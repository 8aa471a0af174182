"""Every causal architecture in the installed transformers, beside an independent hook.

    python benchmarks/architectures.py [ARCHITECTURE ...]

Each is shrunk to a small random model (tests/zoo.py), and given two jobs in float32 and in
bfloat16 (tests/zoo_trial.py). The exit status is 1 if any differs from the hook, or if fewer than
90% run on a fast path.
"""

import sys
import warnings
from collections import defaultdict
from pathlib import Path

import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import zoo
import zoo_trial

DTYPES = (torch.float32, torch.bfloat16)
FAST_SHARE = 0.9


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().splitlines()[0][:110]}"


def label(result: zoo_trial.Result) -> str:
    if result.is_right:
        return result.way
    return f"{result.way}, but far off by rounding" if result.is_rounding else "WRONG"


def outcome(name: str, dtype: torch.dtype) -> tuple[list[str], str, float]:
    """What happened on each job, any remark, and the largest error in probability."""
    jobs = zoo_trial.JOBS.values()
    try:
        model = zoo.model(name, dtype)
        model(input_ids=torch.ones(2, 9, dtype=torch.long), use_cache=False)
    except Exception as error:
        return ["not built"] * len(jobs), first_line(error), 0
    try:
        results = [zoo_trial.trial(model, job) for job in jobs]
    except ValueError as error:
        return ["refused"] * len(jobs), first_line(error), 0
    except Exception as error:
        return ["CRASHED"] * len(jobs), first_line(error), 0
    ways = [label(result) for result in results]
    return ways, max(x.hook_reason for x in results), max(x.error for x in results)


def report(names: list[str], dtype: torch.dtype) -> bool:
    """Print the counts and the exceptions, and give whether the targets are met."""
    by_ways, worst = defaultdict(list), 0.0
    for name in names:
        ways, remark, error = outcome(name, dtype)
        by_ways[tuple(ways)].append(name)
        worst = max(worst, error)
        if remark:
            print(f"  {name}: {remark}", flush=True)

    print(f"{dtype}, by job ({'; '.join(zoo_trial.JOBS)}):")
    built = fast = faults = 0
    for ways, members in sorted(by_ways.items(), key=lambda entry: -len(entry[1])):
        listed = " ".join(members) if len(members) <= 40 else ""
        print(f"  {len(members):4} {'; '.join(ways)}  {listed}")
        built += len(members) * ("not built" not in ways)
        fast += len(members) * all(way.startswith(("masked", "cached")) for way in ways)
        faults += len(members) * bool({"WRONG", "CRASHED"} & set(ways))
    print(f"  {fast} of {built} are masked or cached on both jobs, and {faults} are at fault.")
    print(f"  The largest difference in probability is {worst:.2g}.\n")
    return not faults and fast >= FAST_SHARE * built


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    chosen = sys.argv[1:] or zoo.ARCHITECTURES
    print(f"transformers {transformers.__version__}: {len(chosen)} architectures")
    verdicts = [report(chosen, dtype) for dtype in DTYPES]
    sys.exit(0 if all(verdicts) else 1)
