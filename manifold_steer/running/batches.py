"""Working through many things in batches that fit in memory."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import torch
from torch import nn

T = TypeVar("T")

_CPU_MEMORY = 2**28  # larger batches only fall out of the processor's cache
_GPU_SHARE = 4  # a batch may take one part in so many of what is free


class Budget(Protocol):
    memory: int


def in_batches(
    budget: Budget,
    count: int,
    work: Callable[[slice], T],
    *,
    cost: int | Callable[[int], int],
    max_size: int | None = None,
    start: int = 0,
) -> Iterator[tuple[slice, T]]:
    """Call `work` on successive slices of `range(start, count)`, and yield each with its result.

    `cost` is the bytes that one thing takes, or a function that gives it for a batch's first
    thing. When memory runs out, the budget is halved for good and the batch is tried again.
    """
    while start < count:
        each = max(1, cost if isinstance(cost, int) else cost(start))
        size = max(1, min(count - start, max_size or count, budget.memory // each))
        batch = slice(start, start + size)
        try:
            result = work(batch)
        except (RuntimeError, MemoryError) as error:
            if size == 1 or not is_out_of_memory(error):
                raise
            budget.memory = each * (size // 2)
            continue
        yield batch, result
        start += size


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's error has a class of its own. A CPU's and Apple's are told by their words."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    phrases = ("can't allocate memory", "not enough memory", "out of memory")
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)


def default_memory(module: nn.Module | None) -> int:
    """Bytes for one batch of this model."""
    weights = [] if module is None else list(module.parameters())
    gpus = {weight.device for weight in weights if weight.is_cuda or weight.is_mps}
    if not gpus:
        return _CPU_MEMORY
    if any(hasattr(weight, "to_local") for weight in weights):
        return min(_memory_beside_shards(gpu, weights) for gpu in gpus) // _GPU_SHARE
    return min(_free_memory(gpu) for gpu in gpus) // _GPU_SHARE


def _memory_beside_shards(gpu: torch.device, weights: list[Any]) -> int:
    """A figure on which all the processes of a sharded model agree.

    They meet in every block, so they must form the same batches. What is free differs among their
    GPUs, and so may their shards by a little, so this counts only the weights and rounds down.
    """
    shards = [weight.to_local() if hasattr(weight, "to_local") else weight for weight in weights]
    rest = torch.cuda.mem_get_info(gpu)[1] - sum(shard.nbytes for shard in shards)
    return 2 ** (max(rest, 1).bit_length() - 1)


def _free_memory(gpu: torch.device) -> int:
    """What the driver has free, and what torch keeps for reuse."""
    if gpu.type == "mps":
        return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    return torch.cuda.mem_get_info(gpu)[0] + cached
