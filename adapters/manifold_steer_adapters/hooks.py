"""Temporary changes to torch modules.

Each is undone when its block ends, on an error too. Each belongs to the thread that made it: a
module gets one hook of ours, which runs only the functions that its caller's scope holds.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from manifold_steer import devices
from manifold_steer.running import scope

Rewrite = Callable[[Tensor], Tensor | None]
"""Sees an activation, and returns another or None."""


@dataclass(frozen=True)
class View:
    """A module whose activation is shown in another arrangement."""

    module: nn.Module
    show: Callable[[Tensor], Tensor]
    put_back: Callable[[Tensor, Tensor], Tensor]  # from what was shown, changed, and the original


Place = nn.Module | View
"""Where an activation is read and written."""


def module_of(place: Place) -> nn.Module:
    return place.module if isinstance(place, View) else place


class Stop(Exception):
    """Ends a forward pass whose rest is not needed."""


def hidden(output: Any) -> Tensor:
    """The activation in a block's output: the tensor itself, or the first item."""
    return output if isinstance(output, Tensor) else output[0]


def with_hidden(output: Any, new: Tensor | None) -> Any:
    """The output with another activation, keeping its type and its other items."""
    if isinstance(output, Tensor | None):
        return new
    if isinstance(output, dict):  # a dataclass-like output, which also takes an index
        return type(output)(**{**output, next(iter(output)): new})
    items = [new, *output[1:]]
    return output._make(items) if hasattr(output, "_make") else type(output)(items)


def rewriting(place: Place, function: Rewrite) -> AbstractContextManager[None]:
    """Show a module's activation to a function, which may return another."""

    def rewrite(output: Any) -> Any:
        old = hidden(output)
        new = function(place.show(old) if isinstance(place, View) else old)
        if new is None:
            return None
        return with_hidden(output, place.put_back(new, old) if isinstance(place, View) else new)

    return after(module_of(place), rewrite)


def after(module: nn.Module, function: Callable[[Any], Any]) -> AbstractContextManager[None]:
    """Show a module's whole output to a function, which may return another.

    Ours run oldest first, and before the user's hooks, so that those see the steered value.
    """
    register = partial(module.register_forward_hook, _After(), prepend=True)
    return _changing(module, "after", function, register)


def before(
    module: nn.Module, function: Callable[[tuple[Any, ...], dict[str, Any]], Any]
) -> AbstractContextManager[None]:
    """Show each call's arguments and keyword arguments to a function, which may return others."""
    register = partial(module.register_forward_pre_hook, _Before(), with_kwargs=True)
    return _changing(module, "before", function, register)


def wrapping(owner: Any, name: str, wrapper: Callable[..., Any]) -> AbstractContextManager[None]:
    """Call `wrapper(method, *args, **kwargs)` in the place of one object's method."""
    return replacing(owner, name, lambda method: partial(wrapper, method))


def replacing(owner: Any, name: str, change: Callable[[Any], Any]) -> AbstractContextManager[None]:
    """Put `change(value)` in the place of one object's attribute."""
    return _changing(owner, f".{name}", change, partial(_switched, owner, name))


@contextmanager
def together(contexts: Iterable[AbstractContextManager[Any]]) -> Iterator[None]:
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        yield


def has_users_hooks(module: nn.Module) -> bool:
    for part in module.modules():
        present = (*part._forward_hooks.values(), *part._forward_pre_hooks.values())
        if not all(isinstance(hook, scope.Hook) for hook in present):
            return True
    return False


def evaluating(model: nn.Module) -> AbstractContextManager[None]:
    """For a pass of our own: no dropout, no compiled code, and the user's own default device."""
    contexts = [scope.shared((id(model), "eval"), partial(_in_eval_mode, model))]
    if torch.is_grad_enabled():
        contexts.append(scope.shared((id(model), "rnn"), partial(_differentiable_rnns, model)))
    return together([*contexts, uncompiled(), devices.users_default()])


def uncompiled() -> AbstractContextManager[Any]:
    """Run compiled functions as plain Python. Their graphs would miss our hooks, or keep them."""
    if "torch._dynamo" not in sys.modules:  # then nothing is compiled, and importing it is slow
        return nullcontext()
    return scope.shared("uncompiled", partial(torch.compiler.set_stance, "force_eager"))


def jittered(modules: Iterable[Place]) -> AbstractContextManager[None]:
    """Give each module's activation one more rounding error of its own dtype."""
    generator = torch.Generator().manual_seed(0)

    def jitter(activations: Tensor) -> Tensor:
        noise = torch.randn(activations.shape, generator=generator).to(activations.device)
        error = activations * noise * torch.finfo(activations.dtype).eps
        return (activations + error).to(activations.dtype)

    return together([rewriting(module, jitter) for module in modules])


@dataclass(eq=False)
class _Change:
    owner: Any
    kind: str
    function: Callable[..., Any]
    is_open: bool = True  # a thread that started inside the block may outlive it


@contextmanager
def _changing(
    owner: Any, kind: str, function: Callable[..., Any], install: Callable[[], Any]
) -> Iterator[None]:
    change = _Change(owner, kind, function)
    try:
        with scope.shared((id(owner), kind), install), scope.holding(change):
            yield
    finally:
        change.is_open = False


def _callers_functions(owner: Any, kind: str) -> list[Callable[..., Any]]:
    return [
        x.function
        for x in scope.held()
        if isinstance(x, _Change) and x.owner is owner and x.kind == kind and x.is_open
    ]


class _After(scope.Hook):
    def __call__(self, module: nn.Module, args: Any, output: Any) -> Any:
        for function in _callers_functions(module, "after"):
            if (new := function(output)) is not None:
                _refuse_checkpointing()
                output = new
        return output


class _Before(scope.Hook):
    def __call__(self, module: nn.Module, args: Any, kwargs: Any = None) -> Any:
        # Torch leaves out `kwargs` if another thread takes this hook off in the middle of a call.
        # The caller then holds no function.
        functions = _callers_functions(module, "before")
        for function in functions:
            if (new := function(args, kwargs)) is not None:
                _refuse_checkpointing()
                args, kwargs = new
        return (args, kwargs) if functions else None


class _Switch:
    """Stands in for an attribute, and acts for each caller as that caller has changed it."""

    def __init__(self, owner: Any, name: str) -> None:
        self._owner, self._kind = owner, f".{name}"
        self.__wrapped__ = getattr(owner, name)  # `inspect.signature` follows this name

    def _current(self) -> Any:
        value = self.__wrapped__
        for change in _callers_functions(self._owner, self._kind):
            value = change(value)
        return value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._current()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            return getattr(object.__getattribute__(self, "__wrapped__"), name)
        return getattr(self._current(), name)


@contextmanager
def _switched(owner: Any, name: str) -> Iterator[None]:
    """Other libraries shadow `forward` on the object too, so theirs is put back."""
    own = vars(owner)
    had_own, previous = name in own, own.get(name)
    own[name] = _Switch(owner, name)
    try:
        yield
    finally:
        if had_own:
            own[name] = previous
        else:
            del own[name]


@contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def _differentiable_rnns(model: nn.Module) -> Iterator[None]:
    """cuDNN has no backward pass for eval mode. Training mode without dropout computes the same."""
    # A subclass with a `forward` of its own may do other things in training mode.
    plain = (nn.RNN.forward, nn.GRU.forward, nn.LSTM.forward)
    rnns: list[Any] = [x for x in model.modules() if type(x).forward in plain]
    settings = [(rnn.training, rnn.dropout) for rnn in rnns]
    try:
        for rnn in rnns:
            rnn.dropout, rnn.training = 0.0, True
        yield
    finally:
        for rnn, setting in zip(rnns, settings, strict=True):
            rnn.training, rnn.dropout = setting


def _refuse_checkpointing() -> None:
    """A checkpointed module runs again in the backward pass, when the write may be gone."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            # The reentrant kind runs its forward pass with gradients off, so ask its context.
            context = frame.f_locals.get("ctx")
            if torch.is_grad_enabled() or any(getattr(context, "needs_input_grad", ())):
                raise RuntimeError(
                    "This layer runs under gradient checkpointing, which would compute it again "
                    "without the write and give wrong gradients. Turn checkpointing off, as with "
                    "model.gradient_checkpointing_disable()."
                )
        frame = frame.f_back
