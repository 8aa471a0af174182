"""Models given by a Hugging Face name or folder."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import torch
from transformers import PretrainedConfig

from manifold_steer import devices
from manifold_steer.errors import first_line
from manifold_steer.extras import require
from manifold_steer.running.adapter import Adapter
from manifold_steer.running.registry import wrap

_loading = threading.Lock()  # so that threads which ask for one name share one model


def load(name: str | os.PathLike[str], device: str | None = None, **options: Any) -> Adapter:
    name = os.fspath(name)
    if options.get("remote"):
        require("nnsight", "nnsight")
        return import_module("manifold_steer_adapters.nnsight").adapt(name, **options)
    place = devices.chosen(device)
    folder = Path(name).expanduser()
    if folder.is_file():
        raise ValueError(f"{name} is a file, and a model is a Hugging Face name or folder.")
    written = max((file.stat().st_mtime_ns for file in folder.glob("*")), default=None)
    with _loading:
        model = _model(str(folder) if written else name, str(place), written)
    return wrap(model, **options)


@lru_cache(maxsize=1)
@torch.inference_mode(False)  # a later call may need gradients through these weights
def _model(name: str, device: str, written: int | None) -> Any:
    """The last model stays loaded, so that `fit("gpt2", …)` then `steer("gpt2", …)` loads once."""
    try:
        config, _ = PretrainedConfig.get_config_dict(name)
        if not config:
            raise OSError("It has no config.json.")
        if loader := _loader_for(config):
            return loader(name, device)
        # A backend with its own loader may pin a transformers that is too old for this import.
        from manifold_steer_adapters.pretrained import model_class

        # Half precision is slow on a CPU, and too coarse for small models.
        dtype = torch.float32 if device == "cpu" else "auto"
        return model_class(config).from_pretrained(
            name, dtype=dtype, device_map=device, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot load the model {name!r}: {first_line(error)}") from error


def _loader_for(config: dict[str, Any]) -> Callable[[str, str], Any] | None:
    """The `load(name, device)` of the backend that claims a model with this config.json.

    A loader's entry point is named after a key that only its models' configurations have, or else
    after their `model_type`. So no backend is imported until one of its models is asked for.
    """
    loaders = {entry.name: entry for entry in entry_points(group="manifold_steer.loaders")}
    for mark in [*config, config.get("model_type")]:
        if mark not in loaders:
            continue
        try:
            return loaders[mark].load()
        except ModuleNotFoundError as error:
            if error.name and (extras := loaders[mark].extras):
                require(error.name.split(".")[0], extras[0])
            raise
    return None
