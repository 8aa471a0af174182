"""Sharing one job among the processes of `torchrun` or `accelerate launch`."""

import atexit
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.distributed as dist

from manifold_steer.running.adapter import T

_alone = ContextVar("alone", default=False)


@contextmanager
def alone() -> Iterator[None]:
    """Do not share work: for calls that only some of the processes make."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


class Share:
    """This process's part of a job. Processes that were given different jobs each do their own."""

    def __init__(self, *job: Any) -> None:
        self.rank, self.size = 0, 1
        if _alone.get() or int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return
        if not dist.is_initialized():
            dist.init_process_group("gloo")
            atexit.register(_end_group)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        if len(set(self.gather(digest(job)))) > 1:
            self.rank, self.size = 0, 1

    def of(self, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, mine: T) -> list[T]:
        """Every process's result, in order."""
        everyone = [mine] * self.size
        if self.size > 1:
            dist.all_gather_object(everyone, mine)
        return everyone


def _end_group() -> None:
    """A group that is still alive when Python exits aborts the process from one of its threads."""
    if dist.is_initialized():
        dist.destroy_process_group()


def digest(job: Any) -> bytes:
    """Equal for equal inputs: text, numbers, arrays, and lists of them."""
    if hasattr(job, "__array__") and not isinstance(job, str):
        content = torch.as_tensor(job).detach().cpu().double().numpy().tobytes()
    elif isinstance(job, list | tuple) and job and not isinstance(job[0], int):
        content = b"".join(map(digest, job))
    else:
        content = repr(job).encode()
    return hashlib.sha256(content).digest()
