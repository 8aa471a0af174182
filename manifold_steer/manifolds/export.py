"""A dial at one level, as a control vector that llama.cpp adds to a model's activations."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from manifold_steer import files
from manifold_steer.extras import require
from manifold_steer.running.site import Layer

_ARCHITECTURE = "controlvector"


def write_control_vector(path: Path, offsets: Mapping[Layer, Tensor], model: str) -> Path:
    """Write a GGUF file whose tensor `direction.N` is added to the output of block N."""
    path = files.check_output(path, ".gguf")
    if any(offset.ndim != 1 for offset in offsets.values()):
        raise ValueError(
            "A control vector holds one level. Export each level to a file of its own."
        )
    if 0 in offsets:
        raise ValueError(
            f"llama.cpp cannot steer block 0, and this dial has layers {list(offsets)}. Fit it "
            "again with layer= listing only later blocks."
        )
    require("gguf", "gguf")
    from gguf import GGUFWriter

    with files.replacing(path) as temporary:
        writer = GGUFWriter(temporary, _ARCHITECTURE)
        writer.add_string(f"{_ARCHITECTURE}.model_hint", model)
        writer.add_uint32(f"{_ARCHITECTURE}.layer_count", len(offsets))
        for layer, offset in offsets.items():
            writer.add_tensor(f"direction.{layer}", offset.float().contiguous().numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    return path
