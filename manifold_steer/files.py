"""Writing a file safely: never half of one, and never over a file that is not our own."""

import csv
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from manifold_steer import limits

_PAGE_STAMP = b"\n<!-- Written by manifold-steer -->\n"
_STYLE_OF_UNSTAMPED_PAGES = b"color: #1d2329; background: white"  # as version 0.1.0 wrote them

_RESULT_COLUMNS = (
    {"path", "tracking_error"},  # compare
    {"path", "position_error"},
    {"path", "gap"},
    {"layer", "steerability"},  # scan
    {"factor", "layer"},  # sweep and track
    {"step", "before", "after"},  # move
    {"prompt", "to", "text", "perplexity"},  # generate
)
"""A CSV file has no room for a stamp, so our tables are known by some of their columns."""


@contextmanager
def replacing(path: str | Path, *, any_file: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block ends well.

    An existing file is replaced only if this library wrote it. That keeps a slip in a name from
    destroying a model's weights or the user's data. `any_file` lifts the rule, for our own cache.
    """
    target = _writable(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as folder:
        temporary = Path(folder) / target.name
        yield temporary
        if target.suffix.lower() == ".html":
            with temporary.open("ab") as page:
                page.write(_PAGE_STAMP)
        if not (any_file or _may_replace(target) or _has_same_form(target, temporary)):
            raise _not_ours(path)
        temporary.replace(target)


def check_suffix(path: Path, *allowed: str) -> str:
    """The path's suffix in lower case, which must be one of those allowed."""
    suffix = path.suffix.lower()
    if suffix not in allowed:
        raise ValueError(f"Cannot write {path}: the name must end in {' or '.join(allowed)}.")
    return suffix


def check_output(path: Path, *suffixes: str) -> Path:
    """The path to write, after refusing now what `replacing` would refuse after the work."""
    check_suffix(path, *suffixes)
    if not _may_replace(_writable(path)):
        raise _not_ours(path)
    return path.expanduser()


def _writable(path: str | Path) -> Path:
    """The real place that a path names, if a file can be written there."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give a file name.")
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir():
        raise NotADirectoryError(f"Cannot write {path}: {folder} is a file, not a folder.")
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {folder} is read-only.")
    return target


def _not_ours(path: str | Path) -> FileExistsError:
    return FileExistsError(
        f"{path} exists, and is not an earlier result of this kind, so it was left as it is. "
        "Choose another name, or remove the file."
    )


def _may_replace(target: Path) -> bool:
    if not target.exists():
        return True
    if not target.is_file():
        return False
    # Only a manifold can be saved under any suffix at all.
    is_ours = _RECOGNISERS.get(target.suffix.lower(), _is_manifold)
    return target.stat().st_size == 0 or is_ours(target)


def _has_same_form(old: Path, new: Path) -> bool:
    """Whether both are manifolds, or both are tables with exactly the same columns."""
    if not old.is_file():
        return False
    if _is_manifold(new):
        return _is_manifold(old)
    return old.suffix.lower() == ".csv" and _csv_columns(old) == _csv_columns(new)


def _first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def _is_manifold(path: Path) -> bool:
    """A safetensors file starts with the length of its JSON header, and then that header."""
    start = _first_bytes(path, 9)
    header_length = int.from_bytes(start[:8], "little")
    if start[8:] != b"{" or header_length > min(path.stat().st_size, limits.FILE_BYTES):
        return False
    return b'"format":"manifold-steer"' in _first_bytes(path, 8 + header_length)


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(_PAGE_STAMP)))
        return file.read() == _PAGE_STAMP or _STYLE_OF_UNSTAMPED_PAGES in _first_bytes(path, 4096)


def _csv_columns(path: Path) -> list[str]:
    lines = _first_bytes(path, 65_536).decode("utf-8-sig", errors="replace").splitlines()
    return next(csv.reader(lines[:1]), [])


def _is_result_table(path: Path) -> bool:
    columns = set(_csv_columns(path))
    return any(known <= columns for known in _RESULT_COLUMNS)


def _is_result_json(path: Path) -> bool:
    try:
        content = json.loads(_first_bytes(path, limits.FILE_BYTES))
    except (ValueError, RecursionError):
        return False
    return isinstance(content, dict) and isinstance(content.get("table"), list)


def _is_control_vector(path: Path) -> bool:
    """A GGUF file names its architecture first, so a model's is told from a control vector's."""
    start = _first_bytes(path, 256)
    return start.startswith(b"GGUF") and b"controlvector" in start


_RECOGNISERS: dict[str, Callable[[Path], bool]] = {
    ".html": _is_page,
    ".csv": _is_result_table,
    ".json": _is_result_json,
    ".gguf": _is_control_vector,
}
