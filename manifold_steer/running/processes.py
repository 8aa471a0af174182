"""Sharing one job among the processes of `torchrun` or `accelerate launch`, when asked to."""

import hashlib
import os
import pickle
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import count
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from manifold_steer.running.adapter import Adapter

T = TypeVar("T")

_groups_made = count()


class _Group:
    """Our own connection among the processes. Torch's default group stays the user's to start."""

    def __init__(self) -> None:
        if dist.is_initialized():
            store = dist.distributed_c10d._get_default_store()
            self.rank, self.size = dist.get_rank(), dist.get_world_size()
        else:
            store, self.rank, self.size = _meet()
        own_keys = dist.PrefixStore(f"manifold-steer/{next(_groups_made)}", store)
        timeout = dist.default_pg_timeout
        self._gloo: Any = dist.ProcessGroupGloo(own_keys, self.rank, self.size, timeout)

    def gather(self, mine: T) -> list[T]:
        """What each process gave, in order of rank."""
        content = torch.frombuffer(bytearray(pickle.dumps(mine)), dtype=torch.uint8)
        sizes = self._all_gather(torch.tensor([len(content)], device="cpu"))
        padded = torch.nn.functional.pad(content, (0, int(max(sizes)) - len(content)))
        return [pickle.loads(x.numpy().tobytes()) for x in self._all_gather(padded)]

    def _all_gather(self, mine: Tensor) -> list[Tensor]:
        everyone = [torch.empty_like(mine) for _ in range(self.size)]
        self._gloo.allgather([everyone], [mine]).wait()
        return everyone

    def close(self) -> None:
        """A connection that is still open when Python exits can abort the process."""
        self._gloo = None


@cache
def _meet() -> tuple[dist.Store, int, int]:
    """The launcher's store, this process's rank, and the number of processes."""
    return next(dist.rendezvous("env://"))


_group: ContextVar[_Group | None] = ContextVar("group", default=None)


@contextmanager
def _using(group: _Group | None) -> Iterator[None]:
    token = _group.set(group)
    try:
        yield
    finally:
        _group.reset(token)


@contextmanager
def data_parallel() -> Iterator[None]:
    """Share the work of each call among the processes of `torchrun` or `accelerate launch`.

    Every process must enter the block and make the same calls, and each gets the whole answer. A
    process whose inputs or weights differ from the others' does its own work. In a program that
    runs as one process, this does nothing.

    Returns:
        A context manager.

    Example:
        >>> with ms.data_parallel():
        ...     months = ms.fit(model, ms.concepts.months(), layer=10)
    """
    is_launched = dist.is_available() and (
        dist.is_initialized() or int(os.environ.get("WORLD_SIZE", 1)) > 1
    )
    if not is_launched:
        yield
        return
    group = _Group()
    try:
        with _using(group):
            yield
    finally:
        group.close()


def alone() -> AbstractContextManager[None]:
    """Inside `data_parallel`, mark calls that only some of the processes make.

    Returns:
        A context manager.

    Example:
        >>> with ms.data_parallel():
        ...     if rank == 0:
        ...         with ms.alone():
        ...             ms.compare(model, months).save("months.html")
    """
    return _using(None)


class Share:
    """This process's part of a job. Processes that have different jobs each do all of their own."""

    def __init__(self, adapter: Adapter, *job: Any) -> None:
        self._group = _group.get()
        if self._group:
            jobs = self._group.gather(digest([_weight_sums(adapter), *job]))
            if len(set(jobs)) > 1:
                self._group = None

    def of(self, total: int) -> slice:
        """Which of so many things are this process's."""
        rank, size = (self._group.rank, self._group.size) if self._group else (0, 1)
        return slice(total * rank // size, total * (rank + 1) // size)

    def gather(self, mine: T) -> list[T]:
        """Every process's result, in order."""
        return self._group.gather(mine) if self._group else [mine]


def _weight_sums(adapter: Adapter) -> list[Any]:
    """These differ between checkpoints, and between the shards of a tensor-parallel model."""
    if adapter.module is None:
        return [adapter.name]
    weights = [x.detach() for x in adapter.module.parameters() if not x.is_meta]
    shards = [x.to_local() if hasattr(x, "to_local") else x for x in weights]
    return [adapter.name, *(float(x.sum(dtype=torch.float32)) for x in shards)]


def digest(job: Any) -> bytes:
    """Equal for equal inputs: text, numbers, arrays, and lists of them."""
    if hasattr(job, "__array__") and not isinstance(job, str):
        content = torch.as_tensor(job).detach().cpu().double().numpy().tobytes()
    elif isinstance(job, list | tuple) and job and not isinstance(job[0], int):
        content = b"".join(digest(part) for part in job)
    else:
        content = repr(job).encode()
    return hashlib.sha256(content).digest()
