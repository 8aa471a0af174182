"""nnsight models. Locally, the torch module inside is served by its own backend's adapter."""

import inspect
from contextlib import suppress
from importlib import import_module
from typing import Any

from manifold_steer.errors import first_line
from manifold_steer.running.adapter import Adapter
from manifold_steer.running.registry import wrap


def adapt(model: Any, remote: bool = False, **options: Any) -> Adapter:
    tokenizer = options.pop("tokenizer", None)
    if remote:
        return _remote(model, tokenizer, options)
    if not getattr(model, "dispatched", True):
        model.dispatch()  # a model built by name has no weights until now
    tokenizer = tokenizer or getattr(model, "tokenizer", None)
    return wrap(model._module, tokenizer=tokenizer, **options)


def _remote(model: Any, tokenizer: Any, options: dict[str, Any]) -> Adapter:
    # Importing nnsight puts `.save` on every object, after which this module cannot be imported.
    with suppress(ImportError, TypeError):
        import_module("anyio._backends._asyncio")
    from nnsight import TransformersModel

    from manifold_steer_adapters.remote.client import Remote

    if unknown := options.keys() - inspect.signature(Remote).parameters:
        raise ValueError(f"A remote model takes no {', '.join(sorted(unknown))}.")
    if isinstance(model, str):
        try:
            model = TransformersModel(model, task="text-generation")  # its config, and no weights
        except (OSError, ValueError) as error:
            raise ValueError(f"Cannot load the model {model!r}: {first_line(error)}") from error
    return Remote(model, tokenizer or getattr(model, "tokenizer", None), **options)
