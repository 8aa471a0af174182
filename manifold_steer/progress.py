"""Progress bars, which appear only once work has proved long, and only where someone watches."""

import sys

from tqdm.auto import tqdm


def is_watched() -> bool:
    """Whether messages go to a terminal or a notebook, and not into a pipe or a log file."""
    is_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    return is_terminal or "ipykernel" in sys.modules


def progress(total: int, what: str) -> tqdm:
    """A bar of `total` steps, labelled with `what`, for use in a `with` block."""
    return tqdm(
        total=total,
        desc=what,
        delay=2,
        mininterval=0.5,
        leave=False,
        dynamic_ncols=True,
        disable=not is_watched(),
    )
