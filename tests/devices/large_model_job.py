"""The calls that test_large_models.py checks. As a script, it is one process of two.

accelerate launch ... large_model_job.py MODEL_FOLDER RESULTS_FOLDER
"""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.distributed import DistributedConfig

import manifold_steer as ms

PROMPTS = ["Today is", "The talks began on Monday and continued on"]


def answers(model):
    """What each call gives, and how many tokens the first block ran."""
    tokenizer, tokens = AutoTokenizer.from_pretrained(model.name_or_path), []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, args: tokens.append(args[0].numel())
    )
    # Half of the letters is still enough to be packed, as all of them are. Half of the days is not.
    letters = ms.fit(model, ms.concepts.letters(), layer=1, rank=6)
    fitted_tokens = sum(tokens)
    days = ms.fit(model, ms.concepts.weekdays(), layer=1, rank=6)
    run = ms.steer(model, days, PROMPTS, "Monday", "Friday", waypoints=6)
    pullback = ms.Pullback(targets=3, controls=3, steps=2)
    bent = ms.steer(model, days, PROMPTS, "Monday", "Friday", pullback, waypoints=3)
    comparison = ms.compare(model, days, PROMPTS, pairs=3, waypoints=4)
    batch = tokenizer(PROMPTS, padding=True, padding_side="left", return_tensors="pt")
    with ms.steering(model, days, to="Friday", positions="generated"):
        generated = model.generate(
            **batch, max_new_tokens=3, output_logits=True, return_dict_in_generate=True
        )
    return {
        "hook reason": run.hook_reason,
        "fitted tokens": fitted_tokens,
        "answers": {
            "fit": days.centroids,
            "larger fit": letters.centroids,
            "steer": run.probs.log(),
            "pullback": bent.probs.log(),
            "compare": torch.tensor(comparison.table[comparison.judged_by].to_numpy()),
            "steering": torch.stack(generated.logits),
        },
    }


def main(folder, results):
    accelerator = Accelerator(cpu=True)
    whole = AutoModelForCausalLM.from_pretrained(folder)
    with ms.data_parallel():
        found = {"data parallel": answers(whole)}

    sharded = AutoModelForCausalLM.from_pretrained(
        folder, distributed_config=DistributedConfig(tp_size=accelerator.num_processes)
    )
    found["tensor parallel"] = answers(sharded)
    with ms.data_parallel():  # the shards hold one model, so this must share nothing
        found["both"] = answers(sharded)
    weight = sharded.model.layers[0].mlp.up_proj.weight
    found["rows held"] = len(weight.to_local() if hasattr(weight, "to_local") else weight)

    torch.save(found, Path(results) / f"{accelerator.process_index}.pt")
    accelerator.end_training()


if __name__ == "__main__":
    main(*sys.argv[1:])
