"""Run a half-precision model in float32, without changing the model or holding a copy of it.

Each operation gets float32 copies of its half-precision arguments, which are freed when it ends.
Only the calling thread is affected.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

HALF = (torch.float16, torch.bfloat16)

_aten = torch.ops.aten
# These read a few rows of a large table, so it is cheaper to widen what they return.
_LOOKUPS = {_aten.embedding.default, _aten.index.Tensor, _aten.index_select.default}
# These compare their arguments' dtypes before they reach the dispatcher.
_STRICT = {torch.conv1d, torch.conv2d, torch.conv3d, torch.gru, torch.lstm}

_is_widened = ContextVar("is_widened", default=False)


def can_widen(module: nn.Module | None) -> bool:
    """Whether a model computes in half precision, from weights that `in_float32` can convert.

    Quantised and sharded weights have kernels of their own. Offloaded ones are loaded during a
    pass, and would stay in float32 after it.
    """
    weights = [] if module is None else list(module.parameters())
    if any(type(x) is not nn.Parameter or x.is_meta or not x.is_floating_point() for x in weights):
        return False
    return any(x.dtype in HALF for x in weights) or bool(weights and autocast_devices())


def autocast_devices() -> list[str]:
    """The types of device on which autocast is turned on."""
    return [device for device in ("cpu", "cuda", "mps", "xpu") if torch.is_autocast_enabled(device)]


@contextmanager
def in_float32() -> Iterator[None]:
    """Compute in float32 whatever would be computed in half precision."""
    with ExitStack() as stack:
        stack.callback(_is_widened.reset, _is_widened.set(True))
        for device in autocast_devices():
            stack.enter_context(torch.autocast(device, enabled=False))
        with _WidenStrictCalls(), _WidenOperations():
            yield


def is_widened() -> bool:
    """Whether the caller is inside `in_float32`."""
    return _is_widened.get()


class _WidenOperations(TorchDispatchMode):
    def __torch_dispatch__(
        self,
        operation: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if operation in _LOOKUPS:
            return _widened(operation(*args, **kwargs))
        if operation.is_view and operation.overloadpacket is not _aten.to:
            return operation(*args, **kwargs)

        # A write to a copy would be lost, so an operation in place keeps its target.
        parameters = operation._schema.arguments
        targets = {p.name for p in parameters if p.alias_info and p.alias_info.is_write}
        args = [
            value if parameter.name in targets else _widened(value)
            for parameter, value in zip(parameters, args, strict=False)
        ]
        kwargs = {
            name: value if name in targets else _widened(value) for name, value in kwargs.items()
        }
        return operation(*args, **kwargs)


class _WidenStrictCalls(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function in _STRICT:
            args = _widened(args)
            kwargs = {name: _widened(value) for name, value in kwargs.items()}
        return function(*args, **kwargs)


def _widened(value: Any) -> Any:
    """A tensor, a dtype or a list of them, with float32 in place of half precision."""
    if isinstance(value, Tensor):
        return value.float() if value.dtype in HALF else value
    if isinstance(value, torch.dtype):
        return torch.float32 if value in HALF else value
    if isinstance(value, list | tuple):
        return type(value)(map(_widened, value))
    return value
