"""Progress bars, which appear only once work has proved long."""

from typing import Any

from tqdm.auto import tqdm


def progress(total: int, what: str) -> Any:
    return tqdm(total=total, desc=what, delay=2, mininterval=0.5, leave=False, dynamic_ncols=True)
