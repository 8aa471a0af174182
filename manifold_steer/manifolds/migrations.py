"""Older saved manifolds, as documents of the current schema."""

from typing import Any

from torch import Tensor

from manifold_steer.manifolds.schema import Document


def from_version_1(header: Any, tensors: dict[str, Tensor]) -> Document:
    """Version 1 had one site, and wrapped each value in an object whose one key gave its type."""
    old = _unwrapped(header, tensors)
    space, task, behavior = old["space"], old["task"], old["behavior"]
    held_out = zip(old["held_out"], old["held_out_groups"], strict=True)
    return {
        "name": old["name"],
        "concept": space | {"periods": space["domain"]["periods"], "bin_size": space.get("cell")},
        "sites": [_site(old["layer"], old["position"]) | old["subspace"]],
        "spline": old["spline"],
        "centroids": old["centroids"],
        "behavior": behavior["spline"] | {"pole": behavior["pole"]},
        "task": task | {"gives": _kind(task, behavior)},
        "held_out": [
            {"input": x, "value": value, "group": group} for (x, value), group in held_out
        ],
        "model": old["provenance"] and _model(old["provenance"], old["layer"]),
        "tuning": old["tuning"],
    }


def _site(layer: int | str, position: int | str | None) -> Document:
    return {"layer": layer, "positions": [] if position is None else [position]}


def _kind(task: Document, behavior: Document) -> str:
    if task["concept_mass"] is not None:
        return "answers"
    return "vector" if behavior["pole"] is None else "distribution"


def _model(provenance: Document, layer: int | str) -> Document:
    example = provenance["example"]
    item = {"input": example["data"], "size": example["size"], "words": {}, "start": 0}
    return provenance | item | _site(layer, example["position"])


def _unwrapped(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, list):
        return [_unwrapped(part, tensors) for part in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "tuple":
        return tuple(_unwrapped(content, tensors))
    if kind == "dict":
        return dict(_unwrapped(content, tensors))
    return {name: _unwrapped(part, tensors) for name, part in content.items()}
