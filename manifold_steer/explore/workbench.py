"""One model and its manifolds, and what a turn of the dial gives. All tabs share one of these."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from manifold_steer.devices import cpu_by_default
from manifold_steer.geometry import paths
from manifold_steer.manifolds.binding import bind
from manifold_steer.manifolds.dials import offsets
from manifold_steer.manifolds.dials.prompts import last_words, scoring_prompts
from manifold_steer.manifolds.generate import generate
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.paths import PathName
from manifold_steer.manifolds.steer import steer
from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.running.adapter import Adapter

STOPS = 51
"""The dial's positions, with both ends."""

_PATHS: tuple[PathName, ...] = ("manifold", "linear")
_SAMPLES, _NEW_TOKENS = 3, 30
_REMEMBERED = 64  # of the latest paths, and of the latest sets of texts


@dataclass(frozen=True)
class Setting:
    """What a tab has chosen, besides the dial's position. The ends are indices of values."""

    name: str
    prompt: str
    start: int
    end: int


@dataclass(frozen=True)
class Side:
    """What one path gives at the dial's position.

    Attributes:
        points: `[stop, width]`, what the path writes at each position of the dial.
        probabilities: `[answer]`, with anything else last. None for a concept of texts.
        texts: for a concept of texts, those that were written, each with its perplexity.
    """

    points: Tensor
    probabilities: Tensor | None = None
    texts: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True)
class Turn:
    """Both paths at one position of the dial."""

    manifold: Manifold
    prompt: str
    stop: int
    coordinate: Tensor  # [axis], which the dial asks for
    sides: dict[str, Side]


@cpu_by_default
class Workbench:
    """It keeps nothing that belongs to one tab, so any number of tabs can use it at once.

    Args:
        adapter: the model.
        sources: by name, a function that fits or loads a manifold. Each is called at most once.
    """

    def __init__(self, adapter: Adapter, sources: Mapping[str, Callable[[], Manifold]]) -> None:
        self.adapter = adapter
        self.names = list(sources)
        self._sources = dict(sources)
        self._manifolds: dict[str, Manifold] = {}
        self._locks = {name: threading.Lock() for name in sources}
        # Sampling draws on torch's one random generator, so two tabs at once would mix their seeds.
        self._sampling = threading.Lock()
        self._runs = lru_cache(_REMEMBERED)(self._steered)
        self._texts = lru_cache(_REMEMBERED)(self._generated)

    def manifold(self, name: str) -> Manifold:
        """Fit or load it, unless that has been done."""
        with self._locks[name]:
            if name not in self._manifolds:
                self._manifolds[name] = self._checked(self._sources[name]())
            return self._manifolds[name]

    def first_setting(self, name: str) -> Setting:
        """A prompt that the fit did not see, and two ends that lie far apart."""
        manifold = self.manifold(name)
        if manifold.dial:
            prompt = last_words(scoring_prompts(manifold.dial.chat)[0])
        else:
            prompts = [text for text, _ in manifold.held_out if isinstance(text, str)]
            prompt = prompts[0] if prompts else ""
        space = manifold.space
        start = int(space.coordinates[:, 0].argmin())
        moves = space.domain.difference(space.coordinates[start], space.coordinates)
        # Half way round a circle, both ways are equally short, so the end is a little before that.
        half_turns = torch.tensor([(period or torch.inf) / 2 for period in space.domain.periods])
        is_forward = ((moves >= 0) & (moves < 0.99 * half_turns)).all(dim=1)
        lengths = (moves / space.step).norm(dim=1)
        end = int((lengths * is_forward).argmax())
        return Setting(name, prompt, start, end if end != start else int(lengths.argmax()))

    def turn(self, setting: Setting, stop: int) -> Turn:
        """Both paths' outputs, with the dial at one of its `STOPS`."""
        manifold = self.manifold(setting.name)
        if not setting.prompt.strip():
            raise ValueError("Type a prompt.")
        start, end = manifold.space.coordinates[[setting.start, setting.end]]
        coordinates = paths.straight(manifold.space.domain, start[None], end[None], STOPS)[0]
        if manifold.dial:
            points = {
                "manifold": manifold.offset_spline(manifold.within_bins(coordinates)),
                "linear": offsets.straightened(manifold, coordinates),
            }
            place = tuple(coordinates[stop].tolist())
            sides: dict[str, Side] = {
                path: Side(points[path], texts=self._texts(manifold, setting.prompt, place, path))
                for path in _PATHS
            }
        else:
            sides = {
                run.path: Side(run.route.points[0], probabilities=run.probs[0, stop])
                for run in self._runs(setting)
            }
        return Turn(manifold, setting.prompt, stop, coordinates[stop], sides)

    def _checked(self, manifold: Manifold) -> Manifold:
        bind(self.adapter, manifold)
        if manifold.dial is None and manifold.task.gives != "answers":
            raise ValueError(
                f"The page steers a language model's answers or texts, and {manifold.name!r} has "
                "neither. Use ms.steer, or manifold-steer compare."
            )
        return manifold

    def _steered(self, setting: Setting) -> list[Trajectory]:
        """A whole path costs little more than one waypoint, and then a turn runs no model."""
        manifold = self.manifold(setting.name)
        start, end = manifold.values[setting.start], manifold.values[setting.end]
        return [
            steer(self.adapter, manifold, [setting.prompt], start, end, path, waypoints=STOPS)
            for path in _PATHS
        ]

    def _generated(
        self, manifold: Manifold, prompt: str, place: tuple[float, ...], path: PathName
    ) -> tuple[tuple[str, float], ...]:
        """Both paths sample with one seed, so their texts differ only by what was written."""
        with self._sampling:
            rows = generate(
                self.adapter,
                manifold,
                [prompt],
                to=place if len(place) > 1 else place[0],
                samples=_SAMPLES,
                path=path,
                max_new_tokens=_NEW_TOKENS,
            )
        return tuple(zip(rows["text"], rows["perplexity"], strict=True))
