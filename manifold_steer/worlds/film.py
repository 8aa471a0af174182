"""Predicted frames along paths: a film strip for each, and a slider through every waypoint."""

from collections.abc import Mapping
from typing import Any

from plotly.subplots import make_subplots
from plotly.utils import image_array_to_data_uri
from torch import Tensor

from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.report.style import STILLS, evenly, path_colour, styled, text

_STEPS = 3  # shown of a roll-out


def film(runs: Mapping[str, Trajectory]) -> Any:
    """The first input's frames. A roll-out's first, middle and last steps go down the page."""
    first = next(iter(runs.values()))
    reels = {name: _reel(run) for name, run in runs.items()}
    labels = [
        ", ".join(f"{x:.2g}" for x in u) for u in first.route.coordinates[0].round(decimals=9)
    ]
    stills, middle = evenly(len(labels), STILLS), len(labels) // 2
    figure = make_subplots(
        len(runs),
        1 + len(stills),
        column_titles=["slider", *(labels[k] for k in stills)],
        horizontal_spacing=0.006,
        vertical_spacing=0.04,
    )
    for row, (name, reel) in enumerate(reels.items(), 1):
        for column, k in enumerate([middle, *stills], 1):
            figure.add_image(source=reel[k], hoverinfo="skip", row=row, col=column)
        title = {"text": f"{name} path", "font": {"color": path_colour(name)}}
        figure.update_yaxes(title=title, row=row, col=1)
    frame = {"showticklabels": False, "showline": True, "mirror": True, "linecolor": "#b4bac2"}
    figure.update_xaxes(**frame).update_yaxes(**frame)
    for update in (figure.update_xaxes, figure.update_yaxes):
        update(showgrid=False, zeroline=False, constrain="domain")
        update(linecolor="black", linewidth=2, col=1)
    moving = [row * (1 + len(stills)) for row in range(len(runs))]
    slider = {
        "active": middle,
        "currentvalue": {"prefix": f"{text(first.manifold.name)}: "},
        "steps": [
            {"label": label, "method": "restyle", "args": [{"source": list(sources)}, moving]}
            for label, *sources in zip(labels, *reels.values(), strict=True)
        ],
    }
    steps = 1 if first.outputs.ndim == 5 else min(_STEPS, first.outputs.shape[2])
    figure.update_annotations(font_size=13)
    return styled(figure, 150 + 130 * steps * len(runs), sliders=[slider])


def _reel(run: Trajectory) -> list[str]:
    """A PNG for each waypoint. Floats are taken to lie in [0, 1]."""
    frames = run.outputs[0].reshape(run.outputs.shape[1], -1, *run.outputs.shape[-3:])
    frames = frames[:, evenly(frames.shape[1], _STEPS)]  # [waypoint, step, channel, y, x]
    return [_png(x) for x in frames.permute(0, 1, 3, 4, 2).flatten(1, 2)]


def _png(picture: Tensor) -> str:
    if picture.is_floating_point():
        picture = (255 * picture.clamp(0, 1)).round()
    return image_array_to_data_uri(picture.byte().expand(-1, -1, 3).contiguous().numpy())
