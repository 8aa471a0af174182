"""nnsight models. Locally, the torch module inside is served by its own backend's adapter."""

from typing import Any

from manifold_steer.steering import registry
from manifold_steer.steering.adapter import Adapter


def adapt(model: Any, **options: Any) -> Adapter:
    if not getattr(model, "dispatched", True):
        model.dispatch()  # a model built by name has no weights until now
    tokenizer = options.pop("tokenizer", None) or getattr(model, "tokenizer", None)
    return registry.adapt(model._module, tokenizer=tokenizer, **options)
