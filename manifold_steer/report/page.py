"""One HTML file that needs no network. All text on it is escaped."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from manifold_steer.files import replacing


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Any]  # paragraphs as strings, DataFrames and plotly figures


def write(path: Path, title: str, verdict: str, setting: str, sections: Sequence[Section]) -> Path:
    template = jinja2.Environment(autoescape=True).from_string(
        (files(__package__) / "page.html").read_text("utf-8")
    )
    page = template.render(
        title=title,
        verdict=verdict,
        setting=setting,
        sections=sections,
        render=_render,
        plotly=Markup(get_plotlyjs()),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
    return path


def _render(part: Any) -> Markup:
    if isinstance(part, str):
        return Markup("<p>{}</p>").format(part)
    if isinstance(part, pd.DataFrame):
        table = part.to_html(float_format="{:.3f}".format, na_rep="–", border=0, index_names=False)
        return Markup(f'<div class="table">{table}</div>')
    return Markup(
        part.to_html(full_html=False, include_plotlyjs=False, config={"displaylogo": False})
    )
