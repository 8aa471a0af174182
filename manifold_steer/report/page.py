"""One HTML file that needs no network. All text on it is escaped."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TypeAlias

import jinja2
import pandas as pd
from markupsafe import Markup
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

from manifold_steer.files import replacing

Part: TypeAlias = str | pd.DataFrame | Figure
"""A paragraph, a table or a figure. Only a `Markup` string is taken as HTML."""


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str  # of the browser's tab
    headline: str
    setting: str  # one line below it, on what was run
    sections: Sequence[Section]

    def write(self, path: Path) -> Path:
        source = (files(__package__) / "page.html").read_text("utf-8")
        template = jinja2.Environment(autoescape=True).from_string(source)
        html = template.render(page=self, render=render, plotly=Markup(get_plotlyjs()))
        with replacing(path) as temporary:
            temporary.write_text(html, encoding="utf-8")
        return path


def glossary(meanings: dict[str, str]) -> str:
    """A line for each name that has a meaning."""
    return "\n".join(
        f"{name.replace('_', ' ').capitalize()}: {meaning}{'' if meaning.endswith('?') else '.'}"
        for name, meaning in meanings.items()
        if meaning
    )


def render(part: Part) -> Markup:
    """A part as HTML. A figure needs plotly's script on the page."""
    if isinstance(part, Markup):
        return part
    if isinstance(part, str):
        return Markup("<p>{}</p>").format(part)
    if isinstance(part, pd.DataFrame):
        table = part.to_html(float_format="{:.3f}".format, na_rep="–", border=0, index_names=False)
        return Markup(f'<div class="table">{table}</div>')
    config = {"displaylogo": False}
    return Markup(part.to_html(full_html=False, include_plotlyjs=False, config=config))
