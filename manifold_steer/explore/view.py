"""A turn of the dial as HTML: each path's outputs, and between them the points on the shape."""

import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from typing import Any

import jinja2
import torch
from markupsafe import Markup
from torch import Tensor

from manifold_steer.concepts.space import Space
from manifold_steer.concepts.values import is_numeric
from manifold_steer.explore.workbench import Turn
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.task import spell
from manifold_steer.report.style import MAX_LABELS, evenly, path_colour, rounded, value_colours

_TITLES = {"manifold": "Along the manifold", "linear": "Along the straight line"}
_MOST_BARS = 12
_SIZE, _MARGIN = 400, 64  # of the drawing, in its own units
_CURVE_POINTS = 240
_MOST_NODES = 400
_LABEL_GAP = 12
_ROUNDING = 1e-6


def turn_html(turn: Turn) -> str:
    drawing = _drawing(turn.manifold)
    bars = _bars(turn)
    sides = [
        {
            "path": path,
            "title": _TITLES[path],
            "colour": path_colour(path),
            "trail": drawing.placed(side.points),
            "bars": bars.get(path),
            "texts": side.texts,
        }
        for path, side in turn.sides.items()
    ]
    return _template("turn.html").render(
        turn=turn,
        asked=_in_words(turn.manifold.space, turn.coordinate),
        is_reply=bool(turn.manifold.dial and turn.manifold.dial.chat),
        sides=sides,
        drawing=drawing,
        size=_SIZE,
    )


def message_html(message: str) -> str:
    return str(Markup('<p class="message" role="status">{}</p>').format(message))


def asset(name: str) -> str:
    """The text of one of this package's files."""
    return (files(__package__) / name).read_text("utf-8")


@cache
def _template(name: str) -> jinja2.Template:
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(asset(name))


def _in_words(space: Space, coordinate: Tensor) -> str:
    """A place by its value, by its number, or by the two values that lie nearest."""
    distances = space.domain.distance(coordinate, space.coordinates)
    nearest, second = distances.argsort()[:2].tolist()
    if distances[nearest] < _ROUNDING:
        return spell(rounded(space.values[nearest]))
    if all(is_numeric(value) for value in space.values):
        return spell(rounded(tuple(space.domain.wrap(coordinate).tolist())))
    return f"{spell(space.values[nearest])}, towards {spell(space.values[second])}"


def _bars(turn: Turn) -> dict[str, list[dict[str, Any]]]:
    """By path, the same answers in their own order: those that either path makes likeliest."""
    by_path = {
        path: side.probabilities
        for path, side in turn.sides.items()
        if side.probabilities is not None
    }
    if not by_path:
        return {}
    answers = turn.manifold.task.answers
    highest = torch.stack(list(by_path.values())).amax(dim=0)[: len(answers)]
    shown = highest.argsort(descending=True)[:_MOST_BARS].sort().values
    labels = [answers[index] for index in shown]
    bars = {}
    for path, probabilities in by_path.items():
        shares = probabilities[shown].tolist()
        bars[path] = [
            {"label": label, "share": share, "kind": "top" if share == max(shares) else ""}
            for label, share in zip(labels, shares, strict=True)
        ]
        rest = max(0.0, 1 - sum(shares))
        bars[path].append({"label": "anything else", "share": rest, "kind": "rest"})
    return bars


@dataclass(frozen=True)
class _Drawing:
    """A manifold in the plane in which its values vary most."""

    manifold: Manifold
    spline: Spline
    plane: Subspace
    middle: Tensor  # [2]
    scale: float

    def placed(self, points: Tensor) -> list[list[float]]:
        """Points `[point, width]` as the drawing's x and y."""
        placed = _SIZE / 2 + (_flat(self.plane, points) - self.middle) * self.scale
        return placed.round(decimals=1).tolist()

    @cached_property
    def curve(self) -> list[list[float]]:
        """Empty for a surface, which its nodes show well enough."""
        if self.spline.domain.ndim > 1:
            return []
        return self.placed(self.spline(self.spline.mesh(_CURVE_POINTS)))

    @cached_property
    def nodes(self) -> list[dict[str, Any]]:
        values, colours = self.manifold.values, value_colours(self.manifold)
        points = self.placed(self.spline.extended(self.manifold.space.coordinates))
        labelled = evenly(len(values), MAX_LABELS if len(values) <= MAX_LABELS else 10)
        return [
            {
                "point": points[index],
                "colour": colours[index],
                **_label_place(*points[index]),
                "label": spell(rounded(values[index])) if index in labelled else "",
            }
            for index in sorted({*evenly(len(values), _MOST_NODES), *labelled})
        ]


def _label_place(x: float, y: float) -> dict[str, Any]:
    """A label stands on the side of its node that faces away from the middle of the drawing."""
    angle = math.atan2(y - _SIZE / 2, x - _SIZE / 2)
    across, down = math.cos(angle), math.sin(angle)
    anchor = "middle"
    if abs(across) > 0.25:
        anchor = "start" if across > 0 else "end"
    return {
        "label_x": round(x + _LABEL_GAP * across, 1),
        "label_y": round(y + _LABEL_GAP * down * 1.3, 1),
        "anchor": anchor,
    }


@lru_cache(16)
def _drawing(manifold: Manifold) -> _Drawing:
    spline = manifold.offset_spline if manifold.dial else manifold.spline
    plane = Subspace.fit(spline.controls, 2)
    flat = _flat(plane, spline.controls)
    low, high = flat.amin(dim=0), flat.amax(dim=0)
    scale = (_SIZE - 2 * _MARGIN) / float((high - low).max())
    return _Drawing(manifold, spline, plane, (low + high) / 2, scale)


def _flat(plane: Subspace, points: Tensor) -> Tensor:
    """`[point, 2]`, even where the manifold is exactly straight."""
    return torch.nn.functional.pad(plane.project(points), (0, 2 - plane.rank))
