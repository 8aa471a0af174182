"""The saved form of a manifold, version 2: a JSON document that names its tensors.

The keys here are the format. They are spelled out, so that a class can change without changing the
files. A key may be added if its absence has a meaning. Any other change needs a new version, and a
step in `migrations.py`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifold_steer.concepts.space import Space
from manifold_steer.geometry.behavior import Behavior
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.dial import Dial
from manifold_steer.manifolds.evidence import Evidence
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.provenance import Provenance
from manifold_steer.manifolds.task import Task
from manifold_steer.running.adapter import Item
from manifold_steer.running.site import Site

VERSION = 2

Document = dict[str, Any]


def to_document(manifold: Manifold) -> Document:
    """Plain values, with tensors among them."""
    space, task = manifold.space, manifold.task
    return {
        "name": manifold.name,
        "concept": {
            "values": list(space.values),
            "coordinates": space.coordinates,
            "periods": list(space.domain.periods),
            "continuous": space.continuous,
            "axes": list(space.axes),
            "bin_size": space.cell,
            "extent": space.extent,
        },
        "sites": [
            _site(site) | {"mean": x.mean, "basis": x.basis, "variances": x.variances}
            for site, x in zip(manifold.sites, manifold.subspaces, strict=True)
        ],
        "spline": _spline(manifold.spline),
        "centroids": manifold.centroids,
        "behavior": _spline(manifold.behavior.spline) | {"pole": manifold.behavior.pole},
        "task": {
            "answers": list(task.answers),
            "right": task.right,
            "about": task.about,
            "gives": task.gives,
            "accuracy": task.accuracy,
            "chance": task.chance,
            "concept_mass": task.concept_mass,
            "right_mass": task.right_mass,
            "examples": task.examples,
            "suspect": task.suspect,
        },
        "held_out": [
            {"input": example, "value": value, "group": group}
            for (example, value), group in zip(
                manifold.held_out, manifold.held_out_groups, strict=False
            )
        ],
        "model": manifold.provenance and _provenance(manifold.provenance),
        "tuning": manifold.tuning,
        "evidence": manifold.evidence and _evidence(manifold.evidence),
        "dial": manifold.dial and manifold.dial.to_document(),
    }


def from_document(document: Document) -> Manifold:
    """The reverse of `to_document`."""
    concept, task, behavior = document["concept"], document["task"], document["behavior"]
    domain, extent = Domain(tuple(concept["periods"])), concept.get("extent")
    return Manifold(
        name=document["name"],
        sites=tuple(_read_site(site) for site in document["sites"]),
        space=Space(
            values=tuple(concept["values"]),
            coordinates=concept["coordinates"],
            domain=domain,
            continuous=concept["continuous"],
            axes=tuple(concept["axes"]),
            cell=concept["bin_size"],
            extent=extent,
        ),
        subspaces=tuple(Subspace(x["mean"], x["basis"], x["variances"]) for x in document["sites"]),
        spline=_read_spline(document["spline"], domain, extent),
        centroids=document["centroids"],
        behavior=Behavior(_read_spline(behavior, domain, extent), behavior["pole"]),
        task=Task(
            answers=tuple(task["answers"]),
            right=task["right"],
            about=task["about"],
            gives=task["gives"],
            accuracy=task["accuracy"],
            chance=task["chance"],
            concept_mass=task["concept_mass"],
            right_mass=task["right_mass"],
            examples=task["examples"],
            suspect=task.get("suspect"),
        ),
        held_out=tuple((x["input"], x["value"]) for x in document["held_out"]),
        held_out_groups=tuple(x["group"] for x in document["held_out"]),
        provenance=document["model"] and _read_provenance(document["model"]),
        tuning=document["tuning"],
        evidence=_read_evidence(document["evidence"]) if document.get("evidence") else None,
        dial=Dial.from_document(document["dial"]) if document.get("dial") else None,
    )


def _site(site: Site) -> Document:
    return {"layer": site.layer, "positions": list(site.positions)}


def _read_site(site: Document) -> Site:
    return Site(site["layer"], tuple(site["positions"]))


def _spline(spline: Spline) -> Document:
    return {"knots": spline.knots, "controls": spline.controls, "scale": spline.scale}


def _read_spline(spline: Document, domain: Domain, extent: Tensor | None) -> Spline:
    return Spline(domain, spline["knots"], spline["controls"], spline["scale"], extent)


def _evidence(evidence: Evidence) -> Document:
    return {
        "counts": evidence.counts,
        "sets": evidence.sets,
        "cue_free_points": evidence.cue_free_points,
        "noise": evidence.noise,
        "fingerprints": evidence.fingerprints,
        "in_context": evidence.in_context,
    }


def _read_evidence(evidence: Document) -> Evidence:
    return Evidence(
        counts=evidence["counts"],
        sets=evidence["sets"],
        cue_free_points=evidence["cue_free_points"],
        noise=evidence["noise"],
        fingerprints=evidence["fingerprints"],
        in_context=evidence["in_context"],
    )


def _provenance(provenance: Provenance) -> Document:
    example = provenance.example
    return _site(provenance.site) | {
        "facts": provenance.facts,
        "text": provenance.text,
        "input": example.data,
        "size": example.size,
        "words": dict(example.words),
        "start": example.start,
        "activation": provenance.activation,
        "spread": provenance.spread,
    }


def _read_provenance(model: Document) -> Provenance:
    return Provenance(
        facts=model["facts"],
        text=model["text"],
        example=Item(model["input"], model["size"], model["words"], model["start"]),
        site=_read_site(model),
        activation=model["activation"],
        spread=model["spread"],
    )


def to_json(value: Any, tensors: dict[str, Tensor]) -> Any:
    """A document as JSON holds it. Its tensors move into `tensors`.

    What JSON lacks becomes an object with one key: "$tensor", "$tuple", or "$pairs" for a dict
    whose keys are not plain text.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [to_json(part, tensors) for part in value]
    if isinstance(value, tuple):
        return {"$tuple": to_json(list(value), tensors)}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: to_json(part, tensors) for key, part in value.items()}
        return {"$pairs": to_json([list(pair) for pair in value.items()], tensors)}
    if hasattr(value, "getbands"):  # A PIL image, whose own pixels may be indices into a palette.
        value = np.array(value.convert("RGB"))
    if hasattr(value, "__array__"):
        tensor = value if isinstance(value, Tensor) else torch.tensor(np.asarray(value))
        name = str(len(tensors))
        tensors[name] = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"$tensor": name}
    raise ValueError(f"An input or fact of type {type(value).__name__} cannot be saved.")


def from_json(value: Any, tensors: dict[str, Tensor]) -> Any:
    """The reverse of `to_json`."""
    if isinstance(value, list):
        return [from_json(part, tensors) for part in value]
    if not isinstance(value, dict):
        return value
    if "$tensor" in value:
        return tensors[value["$tensor"]]
    if "$tuple" in value:
        return tuple(from_json(value["$tuple"], tensors))
    if "$pairs" in value:
        return dict(from_json(value["$pairs"], tensors))
    return {key: from_json(part, tensors) for key, part in value.items()}
