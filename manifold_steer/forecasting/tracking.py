"""The same scores at many steps of a training run, in a file that outlives the process."""

import json
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from manifold_steer import limits
from manifold_steer.devices import cpu_by_default
from manifold_steer.files import check_suffix, replacing
from manifold_steer.forecasting.instrument import Factors, Instrument
from manifold_steer.forecasting.long_form import scores_in_long_form
from manifold_steer.geometry.points import COLLAPSE
from manifold_steer.results import NothingToDraw, Result
from manifold_steer.running.adapter import Model
from manifold_steer.running.registry import wrap
from manifold_steer.running.site import Layer

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Loader = Callable[[Any], Model]
"""From a checkpoint, such as the path of a file of weights, to its model."""

_FORMAT = "manifold-steer tracking 1"
_USUAL_FACTORS = ("linear_trend_slope", "spike_time_frac", "sine_frequency_hz")


@cpu_by_default
class Tracker(Result):
    """Scores a model again and again as it trains, on the same series each time.

    The scores are kept in a file, whose first line holds the settings and each later line one
    step. A tracker that is made on an existing file takes up its run, if the settings match.

    Args:
        path: A .jsonl file.
        factors: What to sweep, as in `ms.sweep`.
        about: Facts of your own, such as a learning rate, that a resumed run must match too.
        layers: Blocks, counted from 0, and "embed". By default all.
        length: The number of samples in each series, for factors that are given by name.
        steps: The number of points along each axis of those factors' sweeps.
        samples: How many random series each probe gets.
        noise: The standard deviation of white noise on those factors' series.
        collapse_below: The relative spread at which a layer counts as one point, as in `ms.score`.
        seed: Fixes all series.

    Example:
        >>> tracker = ms.Tracker("run.jsonl", ["linear_trend_slope"], length=64)
        >>> tracker.record(model, step=100)
        >>> tracker.save("run.html")
    """

    def __init__(
        self,
        path: str | Path,
        factors: Factors = _USUAL_FACTORS,
        *,
        about: Mapping[str, object] | None = None,
        layers: Sequence[Layer] | None = None,
        length: int = 256,
        steps: int | None = None,
        samples: int = 1024,
        noise: float = 0.0,
        collapse_below: float = COLLAPSE,
        seed: int = 0,
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        check_suffix(self.path, ".jsonl")
        self.instrument = Instrument(
            factors,
            layers=layers,
            length=length,
            steps=steps,
            samples=samples,
            noise=noise,
            collapse_below=collapse_below,
            seed=seed,
        )
        own_facts = {f"about {key}": value for key, value in (about or {}).items()}
        settings = {"format": _FORMAT, **self.instrument.settings, **own_facts}
        # They are compared with those in a file, so they take the form that JSON gives them.
        self.settings = json.loads(json.dumps(settings, default=str))

        if not self.path.exists() or self.path.stat().st_size == 0:
            with replacing(self.path) as temporary:
                temporary.write_text(json.dumps(self.settings) + "\n", encoding="utf-8")
        self._records = self._read_records()

    @property
    def steps(self) -> list[int]:
        """The steps that are recorded, in rising order."""
        return sorted(self._records)

    @property
    def table(self) -> pd.DataFrame:
        """The table that `ms.sweep` gives, with a first column `step`."""
        rows = []
        for step in self.steps:
            for saved in self._records[step]["rows"]:
                scores = {key: np.nan if value is None else value for key, value in saved.items()}
                rows.append({"step": step, **scores})
        return pd.DataFrame(rows)

    def record(self, model: Model, step: int, *, load: Loader | None = None) -> None:
        """Score a model and add it to the file, unless this step is there already.

        The model's modes, gradients and buffers stay as they were, and so do the global random
        generators.

        Args:
            model: A model, its name or its folder. With `load`, any checkpoint.
            step: The step of training.
            load: From the checkpoint to its model. It is called only if the step is new.

        Example:
            >>> tracker.record(model, step=100)
        """
        step = limits.count("step", step, 0)
        source = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        if step in self._records:
            self._check_same_source(step, source)
            return

        with _randomness_restored():
            table, clouds = self.instrument.measure(wrap(load(model) if load else model))
        any_factors_clouds = next(iter(clouds.values()))
        widths = {str(layer): points.shape[1] for layer, points in any_factors_clouds.items()}
        self._check_same_widths(widths)

        rows = table.to_dict("records")
        record = _with_nan_as_null({"step": step, "source": source, "widths": widths, "rows": rows})
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
            file.flush()
            os.fsync(file.fileno())
        self._records[step] = record

    def plot(self) -> "Figure":
        """Draw the scores by step, with a line for each layer.

        Returns:
            A plotly figure.

        Example:
            >>> tracker.plot().show()
        """
        from manifold_steer.forecasting.factor_figures import by_step

        if not self._records:
            raise NothingToDraw(f"{self.path} has no steps yet.")
        return by_step(self.table)

    def to_frame(self) -> pd.DataFrame:
        """List the scores so far.

        Returns:
            What `Survey.to_frame` gives, with a first column `step`.

        Example:
            >>> tracker.to_frame().query("score == 'probe_r2'")
        """
        return scores_in_long_form(self.table)

    def _save(self, path: Path) -> Path:
        from manifold_steer.forecasting.pages import save_tracking

        return save_tracking(self, path)

    def __repr__(self) -> str:
        names = ", ".join(self.instrument.sweeps)
        return f"Tracker({names}: {len(self.steps)} steps in {self.path})"

    def _read_records(self) -> dict[int, dict[str, Any]]:
        whole_lines, _, unfinished_line = self.path.read_bytes().rpartition(b"\n")
        try:
            saved_settings, *records = [json.loads(line) for line in whole_lines.split(b"\n")]
            by_step = {record["step"]: record for record in records}
            is_ours = saved_settings["format"] == _FORMAT
        except (ValueError, KeyError, TypeError):
            is_ours = False
        if not is_ours:
            raise ValueError(f"{self.path} is damaged, or was not written by a Tracker.")

        for key in self.settings | saved_settings:
            saved, current = saved_settings.get(key), self.settings.get(key)
            if saved != current:
                raise ValueError(
                    f"{self.path} holds a run with other settings: {key} is {saved!r} "
                    f"there, and {current!r} here. Choose another file."
                )
        # A process that died while writing leaves part of a line, which the next must not continue.
        if unfinished_line:
            os.truncate(self.path, len(whole_lines) + 1)
        return by_step

    def _check_same_source(self, step: int, source: str | None) -> None:
        saved = self._records[step]["source"]
        if saved and source and Path(saved) != Path(source):
            raise ValueError(f"Step {step} of {self.path} was scored on {saved}, not {source}.")

    def _check_same_widths(self, widths: dict[str, int]) -> None:
        if not self._records:
            return
        saved = self._records[self.steps[0]]["widths"]
        if saved != widths:
            raise ValueError(
                f"{self.path} tracks a model whose layers have the widths {saved}, not {widths}."
            )


def track(
    checkpoints: Iterable[Model] | Mapping[int, Model],
    path: str | Path,
    factors: Factors = _USUAL_FACTORS,
    *,
    load: Loader | None = None,
    about: Mapping[str, object] | None = None,
    layers: Sequence[Layer] | None = None,
    length: int = 256,
    steps: int | None = None,
    samples: int = 1024,
    noise: float = 0.0,
    collapse_below: float = COLLAPSE,
    seed: int = 0,
) -> Tracker:
    """Score a run's checkpoints after training. Those that the file has already are skipped.

    Args:
        checkpoints: Models, names or folders, in a dict by step. A list's steps are 0, 1, 2 and so
            on. With `load`, they can be anything.
        path: The .jsonl file that keeps the scores.
        factors: What to sweep, as in `ms.sweep`.
        load: From a checkpoint, such as a file of weights, to its model.
        about, layers, length, steps, samples, noise, collapse_below, seed: As `Tracker` takes them.

    Returns:
        The tracker, which has the table and can save a page.

    Example:
        >>> ms.track({0: "run/step-0", 500: "run/step-500"}, "run.jsonl").save("run.html")
    """
    if isinstance(checkpoints, str | os.PathLike) or not isinstance(checkpoints, Iterable):
        raise ValueError(f"checkpoints is a list, or a dict by step, not {checkpoints!r:.60}.")
    tracker = Tracker(
        path,
        factors,
        about=about,
        layers=layers,
        length=length,
        steps=steps,
        samples=samples,
        noise=noise,
        collapse_below=collapse_below,
        seed=seed,
    )
    by_step = checkpoints.items() if isinstance(checkpoints, Mapping) else enumerate(checkpoints)
    for step, checkpoint in by_step:
        tracker.record(checkpoint, step, load=load)
    if not tracker.steps:
        raise ValueError("There are no checkpoints.")
    return tracker


def _with_nan_as_null(record: dict[str, Any]) -> dict[str, Any]:
    """Python writes NaN into JSON, but other programs would refuse to read it."""
    return json.loads(json.dumps(record), parse_constant=lambda _: None)


@contextmanager
def _randomness_restored() -> Iterator[None]:
    """A model may draw random numbers even in eval mode, as when it masks its input."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
