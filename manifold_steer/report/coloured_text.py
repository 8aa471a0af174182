"""Texts with each token in the colour of its place on a manifold."""

import unicodedata
from collections.abc import Iterator
from typing import Any

import pandas as pd
from plotly.graph_objects import Figure

from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.report.style import GREY, evenly, rounded, styled, text, value_colours

_COLUMNS = 84  # characters in a line
_MOST_LINES = 200
_MOST_IN_LEGEND = 12
_FONT = {"family": "DejaVu Sans Mono, Menlo, Consolas, monospace", "size": 14}
_CHARACTER_WIDTH, _LINE_HEIGHT, _MARGIN = 8.5, 26, 10  # in pixels
_LEGEND_HEIGHT = 64
_GAP_BETWEEN_TEXTS = 0.5  # in lines
_TINT = 0.4  # dark text can be read on any colour at this opacity
_VISIBLE = str.maketrans({"\n": "↵", "\t": "→", "\r": ""})


def coloured_text(tokens: pd.DataFrame, manifold: Manifold) -> Figure:
    """A bar behind each token of a reading. A token that has no place is grey, on white."""
    colour_of = dict(zip(manifold.values, value_colours(manifold), strict=True))
    boxes = pd.DataFrame(_boxes(tokens))
    shown = tokens.iloc[: len(boxes)]
    figure = Figure().add_bar(
        orientation="h",
        base=boxes["column"],
        x=boxes["width"],
        y=boxes["line"],
        width=0.85,
        text=[text(token) for token in boxes["token"]],
        textposition="inside",
        insidetextanchor="middle",
        constraintext="none",
        textangle=0,
        textfont={**_FONT, "color": [GREY if pd.isna(x) else "black" for x in shown["value"]]},
        marker={
            "color": [colour_of.get(value, "white") for value in shown["value"]],
            "opacity": _TINT,
            "line_width": 0,
        },
        hovertext=[_described(row) for row in shown.to_dict("records")],
        hoverinfo="text",
        showlegend=False,
    )
    for index in evenly(len(manifold.values), _MOST_IN_LEGEND):
        value = manifold.values[index]
        swatch = {"color": colour_of[value], "opacity": _TINT, "symbol": "square", "size": 14}
        name = text(rounded(value))
        figure.add_scatter(x=[None], y=[None], mode="markers", marker=swatch, name=name)

    lines = boxes["line"].max() + 1
    if len(shown) < len(tokens):
        note = f"… and {len(tokens) - len(shown):,} more tokens, which are in the table."
        figure.add_annotation(text=note, x=0, y=lines, xanchor="left", showarrow=False)
        lines += 1
    return styled(
        figure,
        round(lines * _LINE_HEIGHT) + _LEGEND_HEIGHT + _MARGIN,
        width=round(_COLUMNS * _CHARACTER_WIDTH) + 2 * _MARGIN,
        margin={"l": _MARGIN, "r": _MARGIN, "t": _LEGEND_HEIGHT, "b": _MARGIN, "autoexpand": False},
        xaxis={"visible": False, "fixedrange": True, "range": [0, _COLUMNS]},
        yaxis={"visible": False, "fixedrange": True, "range": [lines - 0.5, -0.5]},
        barmode="overlay",
        legend={"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0, "itemclick": False},
        modebar_remove=["select", "lasso"],
    )


def _boxes(tokens: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Each token's line, first column and width, for as many lines as are shown."""
    line, column, ends_line = 0.0, 0, False
    for row, (index, token) in enumerate(zip(tokens["index"], tokens["token"], strict=True)):
        visible = token.translate(_VISIBLE)[:_COLUMNS]
        width = sum(_width(character) for character in visible)
        if row and index == 0:
            line, column = line + 1 + _GAP_BETWEEN_TEXTS, 0
        elif ends_line or column + width > _COLUMNS:
            line, column = line + 1, 0
        if line >= _MOST_LINES:
            return
        yield {"token": visible, "line": line, "column": column, "width": width}
        column, ends_line = column + width, token.endswith("\n")


def _width(character: str) -> int:
    """In columns: none for an accent, and two for a Chinese character or an emoji."""
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def _described(row: dict[Any, Any]) -> str:
    distance = f"distance {row['distance']:.2f}"
    if pd.isna(row["value"]):
        return f"no place<br>{distance}"
    return f"{text(rounded(row['value']))}<br>at {text(rounded(row['coordinate']))}, {distance}"
