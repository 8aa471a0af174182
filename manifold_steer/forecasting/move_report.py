"""The figure and the files of a move."""

from itertools import islice
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go
import torch
from plotly.subplots import make_subplots
from torch import Tensor

from manifold_steer.forecasting.forecast_figures import SERIES_COLOUR, fixed_range
from manifold_steer.forecasting.moved import Move, Moves, stacked
from manifold_steer.report.formats import save
from manifold_steer.report.page import Page, Section
from manifold_steer.report.style import path_colour, styled, text

_MOST_SECTIONS = 24
_MOST_PANELS = 6
_EFFECTS = (
    "Each forecast is set beside the unsteered one. “After” is steered, and “edited” is the "
    "baseline: the plain forecast of the series with the change made to it. Later is in samples, "
    "strength and spread are factors on the season and on the quantiles' width, and trend is the "
    "further rise in each period."
)


def figure(move: Move) -> go.Figure:
    """The series' end and its forecasts. The band runs from the 10% to the 90% quantile."""
    run, colour = move.run, path_colour("manifold")
    levels = torch.tensor(move.levels)
    low, high = (int((levels - level).abs().argmin()) for level in (0.1, 0.9))
    history = move.series.iloc[-2 * len(move.dates) :]

    def line(values: Tensor, **style: object) -> go.Scatter:
        return go.Scatter(x=move.dates, y=values.tolist(), mode="lines", **style)

    def redrawn(waypoint: int) -> list[Tensor]:
        quantiles = run.quantiles[0, waypoint]
        return [quantiles[low], quantiles[high], run.outputs[0, waypoint]]

    lower, upper, median = redrawn(-1)
    edge = {"line_width": 0, "hoverinfo": "skip"}
    traces = [
        line(lower, showlegend=False, **edge),
        line(upper, name="10% to 90%", fill="tonexty", fillcolor="rgba(11,111,184,0.15)", **edge),
        line(median, name="steered", line={"color": colour, "width": 2.5}),
        line(move.before, name="unsteered", line={"color": SERIES_COLOUR, "dash": "dot"}),
        go.Scatter(
            x=history.index,
            y=history.tolist(),
            mode="lines",
            name="series",
            line={"color": SERIES_COLOUR, "width": 1},
        ),
    ]
    if move.edited is not None:
        dashed = {"color": path_colour("linear"), "width": 1.5, "dash": "dash"}
        traces.append(line(move.edited, name="edited input", line=dashed))

    count = run.outputs.shape[1]
    steps = [
        {
            "label": f"{waypoint / (count - 1):.0%}",
            "method": "restyle",
            "args": [{"y": [values.tolist() for values in redrawn(waypoint)]}, [0, 1, 2]],
        }
        for waypoint in range(count)
    ]
    slider = {
        "steps": steps,
        "active": count - 1,
        "currentvalue": {"prefix": "share of the move: "},
        "pad": {"t": 40},
    }
    band = run.quantiles[0, :, [low, high]]
    drawn = [torch.tensor(history.tolist()), band, move.before, move.edited]
    result = go.Figure(traces)
    result.update_yaxes(range=fixed_range(drawn, margin=0.05))
    if isinstance(move.series.name, str):
        result.update_yaxes(title=text(move.series.name))
    return styled(result, 460, sliders=[slider])


def panels(moves: Moves) -> go.Figure:
    """The first few series' figures, one below the other and without their sliders."""
    shown = dict(islice(moves.items(), _MOST_PANELS))
    result = make_subplots(len(shown), 1, subplot_titles=[text(str(name)) for name in shown])
    for row, move in enumerate(shown.values(), start=1):
        for trace in figure(move).data:
            result.add_trace(trace.update(showlegend=False) if row > 1 else trace, row, 1)
    return styled(result, 100 + 220 * len(shown))


def save_move(move: Move, path: Path) -> Path:
    def page() -> Page:
        sections = [_section("Forecasts", move), Section("How to read the table", [_EFFECTS])]
        title = move.run.manifold.name
        return Page(title=title, headline=move.summary, setting=_setting(move), sections=sections)

    return save(path, table=_wide(move).set_index("step"), facts=lambda: _facts(move), page=page)


def save_moves(moves: Moves, path: Path) -> Path:
    def page() -> Page:
        first = next(iter(moves.values()))
        overview = [_EFFECTS, moves.effects]
        if len(moves) > _MOST_SECTIONS:
            overview += [f"The first {_MOST_SECTIONS} series are drawn below.", *moves.cautions]
        sections = [_section(str(name), x) for name, x in islice(moves.items(), _MOST_SECTIONS)]
        return Page(
            title=first.run.manifold.name,
            headline=f"Moved the forecasts of {len(moves)} series.",
            setting=_setting(first),
            sections=[Section("Effects", overview), *sections],
        )

    table = stacked({name: _wide(move) for name, move in moves.items()}).set_index("series")
    return save(
        path,
        table=table,
        facts=lambda: {"series": {str(name): _facts(move) for name, move in moves.items()}},
        page=page,
    )


def _section(title: str, move: Move) -> Section:
    cautions = [f"Caution: {caution}" for caution in move.cautions]
    return Section(title, [*cautions, figure(move), move.effects])


def _setting(move: Move) -> str:
    manifold = move.run.manifold
    return f"Along {manifold.name}, at layer {manifold.layer}, with the {move.run.write} write."


def _wide(move: Move) -> pd.DataFrame:
    """A row for each step: the medians, and then each quantile, such as `after_0.9`."""
    columns: dict[str, object] = dict(move.step_columns())
    if "date" in columns:
        columns["date"] = move.dates.astype(str)
    for name in move.quantiles:
        columns[name] = getattr(move, name).numpy()
    for name, quantiles in move.quantiles.items():
        for level, values in zip(move.levels, quantiles, strict=True):
            columns[f"{name}_{level:g}"] = values.numpy()
    return pd.DataFrame(columns)


def _facts(move: Move) -> dict[str, object]:
    return {
        "located": move.located.tolist(),
        "distance": move.distance,
        "effects": move.effects.rename_axis("forecast"),
        "cautions": move.cautions,
    }
