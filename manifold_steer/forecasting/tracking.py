"""The same scores at many steps of a training run, in a file that outlives the process."""

import json
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from manifold_steer import limits
from manifold_steer.files import check_suffix, replacing
from manifold_steer.forecasting.instrument import Factors, Instrument
from manifold_steer.running.registry import wrap

_FORMAT = "manifold-steer tracking 1"


class Tracker:
    """Scores by step, factor and layer. One made on an existing file takes up its run.

    The file's first line holds the settings, and each later line one step.

    Args:
        path: a .jsonl file.
        factors, options: as `sweep` takes them.
        about: facts of your own, such as a learning rate, that a resumed run must match too.
    """

    def __init__(
        self,
        path: str | Path,
        factors: Factors = ("linear_trend_slope", "spike_time_frac", "sine_frequency_hz"),
        *,
        about: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        check_suffix(self.path, ".jsonl")
        self.instrument = Instrument(factors, **options)
        own = {f"about {key}": value for key, value in (about or {}).items()}
        settings = {"format": _FORMAT, **self.instrument.settings, **own}
        self.settings = json.loads(json.dumps(settings, default=str))
        if not self.path.exists() or not self.path.stat().st_size:
            with replacing(self.path) as temporary:
                temporary.write_text(json.dumps(self.settings) + "\n", encoding="utf-8")
        self._records = self._resumed()

    def _resumed(self) -> dict[int, dict[str, Any]]:
        whole, _, torn = self.path.read_bytes().rpartition(b"\n")
        try:
            then, *records = map(json.loads, whole.split(b"\n"))
            by_step = {record["step"]: record for record in records}
            if then["format"] != _FORMAT:
                raise ValueError
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{self.path} is damaged, or was not written by a Tracker.") from None
        for key in self.settings | then:
            if then.get(key) != self.settings.get(key):
                raise ValueError(
                    f"{self.path} holds a run with other settings: {key} is {then.get(key)!r} "
                    f"there, and {self.settings.get(key)!r} here. Choose another file."
                )
        if torn:  # the process died within a line
            os.truncate(self.path, len(whole) + 1)
        return by_step

    @property
    def steps(self) -> list[int]:
        """Those that are recorded."""
        return sorted(self._records)

    @property
    def table(self) -> pd.DataFrame:
        """The table of `sweep`, with a first column `step`."""
        rows = [{"step": step, **row} for step in self.steps for row in self._records[step]["rows"]]
        return pd.DataFrame([{k: np.nan if x is None else x for k, x in r.items()} for r in rows])

    def record(self, model: Any, step: int, *, load: Callable[[Any], Any] | None = None) -> None:
        """Score a model and write the result, unless this step is recorded already.

        The model's modes, gradients and buffers, and the global random generators, are kept.
        With `load`, the model is `load(model)`, which is called only if it is needed.
        """
        step = limits.count("step", step, 0)
        source = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        if step in self._records:
            then = self._records[step]["source"]
            if then and source and Path(then) != Path(source):
                raise ValueError(f"Step {step} of {self.path} was scored on {then}, not {source}.")
            return
        with _same_randomness():
            table, clouds = self.instrument.measure(wrap(load(model) if load else model))
        widths = {str(layer): h.shape[1] for layer, h in next(iter(clouds.values())).items()}
        if self._records and (then := self._records[self.steps[0]]["widths"]) != widths:
            raise ValueError(
                f"{self.path} tracks a model whose layers have the widths {then}, not {widths}."
            )
        rows = table.to_dict("records")
        record = {"step": step, "source": source, "widths": widths, "rows": rows}
        # JSON has no NaN.
        record = json.loads(json.dumps(record), parse_constant=lambda _: None)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
            file.flush()
            os.fsync(file.fileno())
        self._records[step] = record

    def plot(self) -> Any:
        """A plotly figure of order, arc spread and probe R², by step and layer."""
        from manifold_steer.forecasting.factor_figures import by_step

        if not self._records:
            raise ValueError(f"{self.path} has no steps yet.")
        return by_step(self.table)

    def save(self, path: str | Path) -> Path:
        """Write a page (.html), or the table (.csv, .json)."""
        from manifold_steer.forecasting.pages import save_tracking

        return save_tracking(self, Path(path))

    def __repr__(self) -> str:
        return (
            f"Tracker({', '.join(self.instrument.sweeps)}: {len(self.steps)} steps in {self.path})"
        )


def track(
    checkpoints: Iterable[Any] | Mapping[int, Any],
    path: str | Path,
    *args: Any,
    load: Callable[[Any], Any] | None = None,
    **options: Any,
) -> Tracker:
    """Score each checkpoint that the file does not have yet. Further options are `Tracker`'s.

    Args:
        checkpoints: models, names or folders, by step. A list's steps are 0, 1, 2 and so on.
        load: from a checkpoint, such as a file of weights, to its model.
    """
    if isinstance(checkpoints, str | os.PathLike) or not isinstance(checkpoints, Iterable):
        raise ValueError(f"checkpoints is a list, or a dict by step, not {checkpoints!r:.60}.")
    tracker = Tracker(path, *args, **options)
    pairs = checkpoints.items() if isinstance(checkpoints, Mapping) else enumerate(checkpoints)
    for step, checkpoint in pairs:
        tracker.record(checkpoint, step, load=load)
    if not tracker.steps:
        raise ValueError("There are no checkpoints.")
    return tracker


@contextmanager
def _same_randomness() -> Iterator[None]:
    """A model may draw random numbers even in eval mode, as when it masks its input."""
    plain, numpy = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(list(gpus)):
            yield
    finally:
        random.setstate(plain)
        np.random.set_state(numpy)
