"""Whose change is whose, when several threads share one model.

A torch hook fires for every caller of its module. So each of our hooks is also held in the scope of
the thread or task that made it, and does nothing in any other.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

lock = threading.RLock()
"""Held while a hook or a patch is put on a model, or taken off."""

_held: ContextVar[tuple[object, ...]] = ContextVar("held")
_inherited: WeakKeyDictionary[threading.Thread, tuple[object, ...]] = WeakKeyDictionary()


class Hook:
    """The base of our own torch hooks, by which they are told from the user's."""


def held() -> tuple[object, ...]:
    """What the caller's scope holds, oldest first."""
    own = _held.get(None)
    return _inherited.get(threading.current_thread(), ()) if own is None else own


@contextmanager
def holding_only(things: tuple[object, ...]) -> Iterator[None]:
    """Run a block in a scope that holds just these things."""
    token = _held.set(things)
    try:
        yield
    finally:
        _held.reset(token)


def holding(thing: object) -> AbstractContextManager[None]:
    """Run a block in a scope that also holds this thing."""
    return holding_only((*held(), thing))


def fresh() -> AbstractContextManager[None]:
    """Run a block with none of the changes that are in force round it."""
    return holding_only(())


def passed_to_new_threads() -> AbstractContextManager[None]:
    """While this is open, a thread starts with the scope of the thread that started it.

    Streaming needs that, since it runs `generate` in a new thread. Python does not record which
    thread started which, so `Thread.start` is wrapped for as long as any such block is open.
    """
    return shared("Thread.start", _noting_parents)


@contextmanager
def _noting_parents() -> Iterator[None]:
    original = threading.Thread.start

    def start(thread: threading.Thread) -> None:
        if things := held():
            _inherited[thread] = things
        original(thread)

    threading.Thread.start = start  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        threading.Thread.start = original  # type: ignore[method-assign]
        _inherited.clear()


@dataclass
class _Shared:
    stack: ExitStack
    value: Any
    users: int = 0


_shared: dict[Hashable, _Shared] = {}


@contextmanager
def shared(key: Hashable, make: Callable[[], AbstractContextManager[T]]) -> Iterator[T]:
    """One context for all threads: the first to arrive enters it, and the last to leave ends it."""
    with lock:
        if key not in _shared:
            stack = ExitStack()
            _shared[key] = _Shared(stack, stack.enter_context(make()))
        entry = _shared[key]
        entry.users += 1
    try:
        yield entry.value
    finally:
        with lock:
            entry.users -= 1
            if not entry.users:
                _shared.pop(key).stack.close()
