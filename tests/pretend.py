"""Pretend GPUs, so that a machine without one still catches device faults.

Inside `with pretend.gpus() as log:`, a tensor can go to "cuda:0", "cuda:1" or "mps". It is still
computed on the CPU, but it reports that device, and each torch call is held to that device's rules:

- One operation takes tensors of one device. CPU scalars and CPU indices are allowed.
- NumPy takes only CPU tensors, and a CPU generator fills only CPU tensors.
- cuDNN gives no gradient through a recurrent layer that ran in eval mode.
- MPS has no float64, and lacks some of the linear algebra.

A fault is noted and the run goes on, since the library falls back from a shortcut that raises. The
block then ends in a `DeviceFault` that lists them all. The log also holds each copy between devices
and each wait for one. Kernels, their rounding and their speed are not imitated.
"""

import threading
import traceback
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import torch
import torch._dynamo  # It subclasses `torch.Event`, so it must load before that is replaced.
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

CPU = torch.device("cpu")
DOUBLES = (torch.float64, torch.complex128)

# These take tensors of any devices, and return none that is new.
UNCHECKED = {
    "__set__",
    "_has_compatible_shallow_copy_type",
    "_parse_to",
    "backward",
    "expand_as",
    "reshape_as",
    "view_as",
}
MOVES = {"to", "cpu", "cuda", "type_as"}
FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
RECURRENT = {"gru", "lstm", "rnn_tanh", "rnn_relu"}
NOT_ON_MPS = {"linalg_eig", "linalg_eigh", "linalg_eigvalsh", "linalg_lstsq", "linalg_qr"}

# The host needs the values themselves.
READS = {"__bool__", "__float__", "__index__", "__int__", "allclose", "equal", "item", "tolist"}
# The host needs the result's size, or the solver's status.
WAITS = {
    "argwhere",
    "bincount",
    "linalg_cholesky",
    "linalg_inv",
    "linalg_solve",
    "masked_select",
    "nonzero",
    "unique",
    "unique_consecutive",
}


class DeviceFault(AssertionError):
    """The code would have failed on the real device."""


@dataclass
class Log:
    """Each entry names the line that caused it."""

    faults: list[str] = field(default_factory=list)
    transfers: list[str] = field(default_factory=list)  # copies between two devices
    waits: list[str] = field(default_factory=list)  # the host stops until a device is done


@dataclass
class Memory:
    """What every pretend GPU reports, in bytes."""

    total: int = 2**31
    reserved: int = 2**30  # by torch: what its tensors hold, and its cache
    allocated: int = 2**29


@contextmanager
def gpus(default=None, memory=None):
    """Run a block with the pretend devices. `default` becomes torch's default device."""
    # Torch caches this set, perhaps while transformers had swapped `linspace` to load a model.
    _device_constructors.cache_clear()
    log, memory = Log(), memory or Memory()
    free = memory.total - memory.reserved
    answers = {
        "torch.cuda.mem_get_info": lambda device=None: (free, memory.total),
        "torch.cuda.memory_reserved": lambda device=None: memory.reserved,
        "torch.cuda.memory_allocated": lambda device=None: memory.allocated,
        "torch.cuda.is_current_stream_capturing": lambda: False,
        "torch.Event": lambda *args, **kwargs: _Event(log),
        "torch.mps.recommended_max_memory": lambda: memory.total,
        "torch.mps.current_allocated_memory": lambda: memory.allocated,
    }
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch(name, answer))
        if default is not None:
            stack.enter_context(DeviceContext(default))  # as `torch.set_default_device` does
        stack.enter_context(_Rules(log))
        stack.enter_context(_in_new_threads(log))
        try:
            yield log
        finally:
            if log.faults:
                raise DeviceFault("\n".join(dict.fromkeys(log.faults)))


def _in_new_threads(log):
    """A torch mode belongs to one thread, and a real device to all."""
    plain_run = threading.Thread.run

    def run(thread):
        with _Rules(log):
            plain_run(thread)

    return patch.object(threading.Thread, "run", run)


class _Event:
    """On MPS, `generate` waits on one of these to learn whether to stop."""

    def __init__(self, log):
        self.log = log

    def record(self):
        pass

    def synchronize(self):
        self.log.waits.append(_line("an event"))


class _Rules(TorchFunctionMode):
    def __init__(self, log):
        super().__init__()
        self.log = log

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return self.attribute(function, args[0])
        if name == "device":
            is_index = len(args) == 1 and isinstance(args[0], int)
            return function("cuda", *args) if is_index else function(*args, **kwargs)
        if name in UNCHECKED:
            return function(*args, **kwargs)
        if name in MOVES:
            return self.move(function, args, kwargs)
        if name == "grad":
            return self.gradients(function, args, kwargs)
        if name == "copy_":
            self.note_copy(_device_of(args[1]), _device_of(args[0]))
            return function(*args, **kwargs)
        device = kwargs.get("device")
        if device is None and name == "new_tensor":
            device = _device_of(args[0])
        if device is None and function in _device_constructors():
            device = _default_device()
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if device is not None:
            return self.create(function, args, kwargs, _full_name(device))
        if name in INDEXING:
            self.check_indexing(*args[:3])
            return self.place(function(*args, **kwargs), _device_of(args[0]))
        return self.compute(function, args, kwargs)

    def attribute(self, getter, tensor):
        name, device = getattr(getter.__self__, "__name__", ""), _device_of(tensor)
        if name == "device":
            return device
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return name == f"is_{device.type}"
        return self.place(getter(tensor), device) if name == "grad" else getter(tensor)

    def move(self, function, args, kwargs):
        tensor, source = args[0], _device_of(args[0])
        target = source if function.__name__ in ("to", "type_as") else function.__name__
        dtype = tensor.dtype
        for given in (*args[1:], *kwargs.values()):
            if isinstance(given, Tensor):
                target, dtype = _device_of(given), given.dtype
            elif isinstance(given, torch.dtype):
                dtype = given
            elif type(given) in (str, int, torch.device):
                target = given
        target = _full_name(target)
        if "meta" in (source.type, target.type):
            return function(*args, **kwargs)
        # A gradient makes the same trip backwards.
        is_widened = dtype in DOUBLES and source.type == "mps"
        is_widened_later = tensor.dtype in DOUBLES and target.type == "mps" and tensor.requires_grad
        if source != target and (is_widened or is_widened_later):
            self.fault("one step both moves and casts between float64 and MPS")
        self.note_copy(source, target)
        copy = source != target or kwargs.get("copy", False)
        return self.place(tensor.to(dtype, copy=copy), target)

    def create(self, function, args, kwargs, device):
        if device.type == "meta":
            return function(*args, **kwargs | {"device": device})
        self.check_generator(kwargs, device)
        created = function(*args, **kwargs | {"device": CPU})
        if function.__name__ in FROM_DATA:
            data = args[-1] if args else kwargs["data"]
            source = _device_of(data) if isinstance(data, Tensor) else CPU
            if source != device:
                self.note_copy(source, device)
                created = created.clone()  # it may share the data's memory
        return self.place(created, device)

    def gradients(self, function, args, kwargs):
        gradients = function(*args, **kwargs)
        return tuple(
            None if gradient is None else self.place(gradient.clone(), _device_of(leaf))
            for gradient, leaf in zip(gradients, _tensors(args[1]), strict=True)
        )

    def compute(self, function, args, kwargs):
        name = getattr(function, "__name__", "")
        tensors = _tensors((args, tuple(kwargs.values())))
        devices = {_device_of(x) for x in tensors}
        accelerators = [device for device in devices if device.type not in ("cpu", "meta")]
        if not accelerators:
            return function(*args, **kwargs)

        device = accelerators[0]
        if len(accelerators) > 1 or any(x.ndim and _device_of(x) == CPU for x in tensors):
            self.fault(f"{name} mixes {' and '.join(sorted(map(str, devices)))}")
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            self.fault(f"NumPy is given a tensor on {device}")
        if device.type == "mps" and name in NOT_ON_MPS:
            self.fault(f"MPS has no {name}")
        if device.type == "mps" and any(x.dtype in DOUBLES for x in tensors):
            self.fault(f"{name} takes float64 on MPS")
        self.check_generator(kwargs, device)
        if name in READS or name == "numpy":
            self.note_copy(device, CPU)
        elif _has_unknown_size(name, args, kwargs):
            self.log.waits.append(_line(name))

        result = function(*args, **kwargs)
        if name in RECURRENT and device.type == "cuda":
            self.watch_recurrent(result, args)
        return self.place(result, device)

    def check_indexing(self, tensor, index, value=None):
        device = _device_of(tensor)
        parts = index if isinstance(index, tuple) else (index,)
        arrays = [x for x in parts if isinstance(x, list | range) or getattr(x, "ndim", 0)]
        for part in parts:
            own = _device_of(part) if isinstance(part, Tensor) else CPU
            if own not in (CPU, device) and part.ndim:
                self.fault(f"a tensor on {device} has an index on {own}")
            elif own != CPU and (part.dtype == torch.bool or not part.ndim):
                self.log.waits.append(_line("an index that the host must read"))
            elif any(part is array for array in arrays):
                self.note_copy(own, device)
        if isinstance(value, Tensor) and value.ndim:
            if arrays and _device_of(value) != device:
                self.fault(f"values on {_device_of(value)} are scattered into {device}")
            self.note_copy(_device_of(value), device)

    def check_generator(self, kwargs, device):
        if kwargs.get("generator") is not None and device != CPU:
            self.fault(f"a CPU generator fills a tensor on {device}")

    def watch_recurrent(self, outputs, args):
        is_training = [x for x in args if isinstance(x, bool)][1]  # after `has_biases`
        if is_training or not torch.backends.cudnn.enabled:
            return
        fault = _line("cuDNN's backward pass needs a recurrent layer in training mode")
        for output in outputs:
            if output.requires_grad:
                output.register_hook(lambda gradient: self.log.faults.append(fault))

    def place(self, result, device):
        """Record that a call's results are on a device. Views share it, as they share memory."""
        if device.type not in ("cpu", "meta"):
            for tensor in _tensors(result):
                if device.type == "mps" and tensor.dtype in DOUBLES:
                    self.fault("float64 on MPS")
                _storage(tensor).pretend_device = device
        return result

    def note_copy(self, source, target):
        if source != target:
            self.log.transfers.append(_line(f"{source} to {target}"))
            if CPU in (source, target):
                self.log.waits.append(self.log.transfers[-1])

    def fault(self, text):
        self.log.faults.append(_line(text))


def _device_of(tensor):
    if tensor.is_meta or tensor.is_sparse:
        return tensor.device
    return getattr(_storage(tensor), "pretend_device", CPU)


def _storage(tensor):
    """Under `torch.vmap`, which older transformers uses for masks, a tensor wraps the real one."""
    while torch._C._functorch.is_batchedtensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _full_name(device):
    """The device with its index: "cuda" and 0 are both "cuda:0"."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type in ("cpu", "meta"):
        return torch.device(device.type)
    return torch.device(device.type, device.index or 0)


def _default_device():
    """Torch applies `set_default_device` after all other modes, which is too late for these."""
    contexts = [x for x in _get_current_function_mode_stack() if isinstance(x, DeviceContext)]
    return contexts[-1].device if contexts else None


def _tensors(nested):
    if isinstance(nested, Tensor):
        return [nested]
    if isinstance(nested, list | tuple):
        return [tensor for part in nested for tensor in _tensors(part)]
    return []


def _has_unknown_size(name, args, kwargs):
    if name == "where":
        return len(args) + len(kwargs) == 1
    if name == "repeat_interleave":
        return isinstance(kwargs.get("repeats", args[-1]), Tensor) and "output_size" not in kwargs
    return name in WAITS


def _line(text):
    """The text, after the line that called torch and the library's own line that led there."""
    caller = None
    for frame, number in traceback.walk_stack(None):
        module = frame.f_globals.get("__name__", "")
        if module == __name__ or module.partition(".")[0] in ("torch", "einops"):
            continue
        place = f"{Path(frame.f_code.co_filename).name}:{number}"
        if module.startswith("manifold_steer"):
            return f"{place}{f' via {caller}' if caller else ''}: {text}"
        caller = caller or place
    return f"{caller}: {text}"
