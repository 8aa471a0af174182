"""The saved form of a manifold: safetensors, with the rest as JSON in its header."""

import json
import zlib
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from manifold_steer.concepts.space import Space
from manifold_steer.files import replacing
from manifold_steer.geometry.behavior import Behavior
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.provenance import Provenance
from manifold_steer.manifolds.task import Task
from manifold_steer.running.adapter import Item

FORMAT_VERSION = 1
"""Raise it, and migrate in `load`, whenever a field of one of the parts below changes."""

_PARTS: dict[str, tuple[type, list[str]]] = {
    "Spline": (Spline, ["domain", "knots", "controls", "scale"]),
    "Item": (Item, list(Item._fields)),
    **{
        part.__name__: (part, [field.name for field in fields(part)])
        for part in (Manifold, Space, Domain, Subspace, Behavior, Task, Provenance)
    },
}


def save(manifold: Manifold, path: Path) -> Path:
    tensors: dict[str, Tensor] = {}
    header = json.dumps(_pack(manifold, tensors), ensure_ascii=False)
    metadata = {"format": "manifold-steer", "version": str(FORMAT_VERSION), "manifold": header}
    metadata["checksum"] = _checksum(header, tensors)
    with replacing(path) as temporary:
        temporary.write_bytes(serialise(tensors, metadata))
    return path


def load(path: str | Path) -> Manifold:
    """Read a saved manifold. Nothing in the file is run."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "manifold-steer":
                raise ValueError(f"{path} is a safetensors file, but not a saved manifold.")
            # Copies, so that the manifold outlives any later change to the mapped file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a saved manifold ({error}).") from None
    if (version := metadata.get("version")) != str(FORMAT_VERSION):
        raise ValueError(
            f"{path} has format version {version}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade manifold-steer."
        )
    if metadata.get("checksum") != _checksum(metadata.get("manifold", ""), tensors):
        raise ValueError(f"{path} is damaged: its content does not match its checksum.")
    try:
        return _unpack(json.loads(metadata["manifold"]), tensors)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}.") from None


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    checksum = zlib.crc32(header.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return str(checksum)


def _pack(x: Any, tensors: dict[str, Tensor]) -> Any:
    """JSON, in which a tensor, tuple, dict or part is an object with one key that says which."""
    kind, names = _PARTS.get(type(x).__name__, (None, []))
    if kind is type(x):
        return {type(x).__name__: {name: _pack(getattr(x, name), tensors) for name in names}}
    if x is None or isinstance(x, str | int | float):
        return x
    if isinstance(x, list):
        return [_pack(part, tensors) for part in x]
    if isinstance(x, tuple):
        return {"tuple": _pack(list(x), tensors)}
    if isinstance(x, dict):
        return {"dict": [_pack([key, part], tensors) for key, part in x.items()]}
    if hasattr(x, "__array__"):
        tensor = x.detach().cpu() if isinstance(x, Tensor) else torch.tensor(np.asarray(x))
        name = str(len(tensors))
        tensors[name] = tensor.clone(memory_format=torch.contiguous_format)
        return {"tensor": name}
    raise ValueError(f"An input or fact of type {type(x).__name__} cannot be saved.")


def _unpack(x: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(x, list):
        return [_unpack(part, tensors) for part in x]
    if not isinstance(x, dict):
        return x
    ((kind, content),) = x.items()
    if kind == "tensor":
        return tensors[content]
    if kind in ("tuple", "dict"):
        return (tuple if kind == "tuple" else dict)(_unpack(content, tensors))
    return _PARTS[kind][0](**{name: _unpack(part, tensors) for name, part in content.items()})
