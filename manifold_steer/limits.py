"""Sizes past which a job is refused at once."""

import math
from numbers import Integral, Real

WAYPOINTS = 10_000
VALUES = 4_096
EXAMPLES = 1_000_000  # made from the templates of one file
FILE_BYTES = 256 * 2**20
RESULT_BYTES = 8 * 2**30


def finite(name: str, value: object) -> float:
    """Check an argument that may be any real number."""
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def count(name: str, value: object, least: int, most: int | None = None) -> int:
    """Check an argument that counts something."""
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise ValueError(f"{name} is {int(value):,}, and the limit is {most:,}.")
    return int(value)


def result_size(size: int) -> None:
    """Check the bytes that a call's outputs would take."""
    count("The result's size in bytes", size, 0, RESULT_BYTES)
