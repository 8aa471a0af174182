"""The entry point for whatever the transformers library makes: a model or a pipeline."""

from typing import Any

from torch import nn

from manifold_steer.running.adapter import Adapter
from manifold_steer.running.registry import wrap
from manifold_steer_adapters.language import huggingface


def adapt(model: Any, **options: Any) -> Adapter | None:
    """A model that none of these adapters suits goes on to the one for plain modules."""
    if not isinstance(model, nn.Module):
        return _of_pipeline(model, options)
    return huggingface.adapt(model, **options)


def _of_pipeline(pipeline: Any, options: dict[str, Any]) -> Adapter | None:
    """The pipeline's model, with whatever prepares its inputs."""
    if not isinstance(getattr(pipeline, "model", None), nn.Module):
        return None
    return wrap(pipeline.model, **({"tokenizer": pipeline.tokenizer} | options))
