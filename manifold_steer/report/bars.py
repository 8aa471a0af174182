"""The figure of two dials that are turned at once."""

import pandas as pd
from plotly.graph_objects import Figure

from manifold_steer.report.style import GREY, path_colour, styled, text


def effects(table: pd.DataFrame) -> Figure:
    """For each dial, how far its score moves with its own value and with the other's."""
    names = [text(name) for name in table.index]
    figure = Figure()
    own_colour = path_colour("manifold")
    figure.add_bar(x=names, y=table["own_effect"], name="by its own dial", marker_color=own_colour)
    figure.add_bar(x=names, y=table["other_effect"], name="by the other", marker_color=GREY)
    return styled(figure, 360, xaxis_type="category", yaxis_title="how far its score is moved")
