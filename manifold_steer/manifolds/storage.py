"""A manifold's file: safetensors, with the rest as JSON in its header. `schema.py` has the keys."""

import json
import zlib
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from manifold_steer.devices import cpu_by_default
from manifold_steer.files import replacing
from manifold_steer.manifolds import hub, migrations, schema
from manifold_steer.manifolds.manifold import Manifold

_FORMAT = "manifold-steer"
_READERS = {"1": migrations.from_version_1, str(schema.VERSION): schema.from_json}


def save(manifold: Manifold, path: Path) -> Path:
    tensors: dict[str, Tensor] = {}
    header = json.dumps(schema.to_json(schema.to_document(manifold), tensors), ensure_ascii=False)
    metadata = {
        "format": _FORMAT,
        "version": str(schema.VERSION),
        "manifold": header,
        "checksum": _checksum(header, tensors),
    }
    with replacing(path) as temporary:
        temporary.write_bytes(serialise(tensors, metadata))
    return path


@cpu_by_default
def load(path: str | Path) -> Manifold:
    """Read a manifold that this or any earlier release saved. Nothing in the file is run.

    Args:
        path: a file that `Manifold.save` wrote. One on the Hugging Face Hub is named as
            "hf://owner/repository/file", or with a revision as "hf://owner/repository@v1/file".
            It is downloaded once, into the Hub's usual cache.

    Returns:
        The manifold.

    Example:
        >>> months = ms.load("months.safetensors")
        >>> months = ms.load("hf://your-name/manifolds/gpt2/months.safetensors")
    """
    path = hub.download(path) if hub.is_address(path) else Path(path).expanduser()
    metadata, tensors = _read(path)
    version, header = metadata.get("version"), metadata.get("manifold", "")
    if version not in _READERS:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to version "
            f"{schema.VERSION}. Upgrade manifold-steer."
        )
    if metadata.get("checksum") != _checksum(header, tensors):
        raise ValueError(f"{path} is damaged: its content does not match its checksum.")
    try:
        return schema.from_document(_READERS[version](json.loads(header), tensors))
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error!r}.") from None


def _read(path: Path) -> tuple[dict[str, str], dict[str, Tensor]]:
    if not path.is_file():
        may_be_on_hub = len(path.parts) > 2 and not Path(path.parts[0]).exists()
        hint = f' For one on the Hugging Face Hub, write "hf://{path}".' if may_be_on_hub else ""
        raise FileNotFoundError(f"There is no file {path}.{hint}")
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if metadata.get("format") != _FORMAT:
                raise ValueError(f"{path} is a safetensors file, but not a saved manifold.")
            # These are copies, so that the manifold outlives any later change to the mapped file.
            return metadata, {name: file.get_tensor(name).clone() for name in names}
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a saved manifold ({error}).") from None


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    checksum = zlib.crc32(header.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return str(checksum)
