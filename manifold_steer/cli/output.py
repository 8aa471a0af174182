"""Showing a result and saving it."""

from pathlib import Path
from typing import Protocol

RESULT_SUFFIXES = (".html", ".json", ".csv")


class Saveable(Protocol):
    def save(self, path: str | Path) -> Path: ...


def show_and_save(result: Saveable, *paths: Path) -> None:
    """Print a result even if it cannot be saved, and save it even if nothing reads the print."""
    try:
        for path in paths:
            result.save(path)
    finally:
        print(result)
    print(f"\nWrote {' and '.join(map(str, paths))}")
