"""Where a model that the library loads is put, and where the library's own tensors are made.

Geometry and statistics are float64 on the CPU, whatever `torch.set_default_device` says. So each
public call is marked `@cpu_by_default`. A model may rely on the user's default device, so it gets
that back while it runs.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import torch

from manifold_steer.errors import first_line

Marked = TypeVar("Marked", bound=Callable[..., Any])

_users_default: ContextVar[torch.device | None] = ContextVar("users_default", default=None)


def chosen(device: str | torch.device | None) -> torch.device:
    """The device, checked. By default it is torch's, or else a GPU if there is one."""
    try:
        place = torch.device(device or _best())
        torch.empty(0, device=place)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"The device {device!r} cannot be used: {first_line(error)}") from None
    return place


def cpu_by_default(target: Marked) -> Marked:
    """Mark a function, or a class's public methods, to make new tensors on the CPU."""
    if isinstance(target, type):
        for name, member in list(vars(target).items()):
            if name in ("__init__", "__call__") or not name.startswith("_"):
                _mark_member(target, name, member)
        return target

    @wraps(target)
    def marked(*args: Any, **kwargs: Any) -> Any:
        default = _default()
        if default.type == "cpu":  # a device context would slow every torch call for nothing
            return target(*args, **kwargs)
        with _setting_aside(default):
            return target(*args, **kwargs)

    return cast(Marked, marked)


def users_default() -> AbstractContextManager[object]:
    """Inside a marked call, run the user's own code under the default device that they set."""
    return _users_default.get() or nullcontext()


def _best() -> torch.device | str:
    default = _users_default.get() or _default()
    if default.type not in ("cpu", "meta"):
        return default
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _default() -> torch.device:
    """In older versions of torch, `get_default_device` overlooks `with torch.device(...)`."""
    return torch.empty(0).device


@contextmanager
def _setting_aside(default: torch.device) -> Iterator[None]:
    token = _users_default.set(default)
    try:
        with torch.device("cpu"):
            yield
    finally:
        _users_default.reset(token)


def _mark_member(owner: type, name: str, member: object) -> None:
    if inspect.isfunction(member):
        setattr(owner, name, cpu_by_default(member))
    elif isinstance(member, classmethod | staticmethod):
        setattr(owner, name, type(member)(cpu_by_default(member.__func__)))
    elif isinstance(member, property) and member.fget:
        setattr(owner, name, member.getter(cpu_by_default(member.fget)))
    elif isinstance(member, cached_property):
        member.func = cpu_by_default(member.func)
