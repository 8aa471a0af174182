"""Run by test_processes.py, alone and under torchrun. It saves what each process found."""

import os
import sys

import torch
import torch.distributed as dist
import toy

import manifold_steer as ms

rank, found = int(os.environ.get("RANK", 2)), {}
model, concept = toy.world()
rows = []
model.model.blocks[2].register_forward_hook(lambda module, args, output: rows.append(len(output)))

if rank != 1:  # nobody has asked to share, so this must not wait for the other process
    ms.fit(model, concept, 1)

with ms.data_parallel():
    rows.clear()
    manifold = ms.fit(model, concept, 1)
    found["fitted"] = sum(rows)
    rows.clear()
    found["table"] = torch.tensor(ms.compare(model, manifold).table.to_numpy(dtype=float))
    found["steered"] = sum(rows)
    found["own job"] = ms.steer(model, manifold, [concept.examples[0][0]], 0, 1 + rank).reached
    if rank == 0:
        with ms.alone():
            ms.fit(model, concept, 1)

    checkpoint, _ = toy.world()
    checkpoint.model.blocks[1].weight.data *= 1 + rank
    found["centroids"] = manifold.centroids
    found["own centroids"] = ms.fit(checkpoint, concept, 1).centroids

if "RANK" in os.environ:  # the user's own group starts after our calls, and we share inside it
    dist.init_process_group("gloo")
    with ms.data_parallel():
        torch.testing.assert_close(ms.fit(model, concept, 1).centroids, manifold.centroids)
    dist.barrier()
    dist.destroy_process_group()

torch.save(found, f"{sys.argv[1]}/{rank}.pt")
