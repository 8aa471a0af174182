"""Writing a file without ever leaving half of one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block ends well."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give a file name.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as folder:
        temporary = Path(folder) / target.name
        yield temporary
        temporary.replace(target)


def check_suffix(path: Path, *allowed: str) -> str:
    if path.suffix.lower() not in allowed:
        raise ValueError(f"Cannot write {path}: the name must end in {' or '.join(allowed)}.")
    return path.suffix.lower()
