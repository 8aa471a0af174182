"""The pages of a dial's comparison, and of two dials at once."""

from importlib.resources import files
from pathlib import Path

import jinja2
import pandas as pd
import plotly.graph_objects as go
from markupsafe import Markup

from manifold_steer.evaluation.dials import comparison, crosstalk
from manifold_steer.evaluation.dials.comparison import DialComparison
from manifold_steer.evaluation.dials.crosstalk import Crosstalk
from manifold_steer.manifolds.task import spell
from manifold_steer.report import findings, formats, style
from manifold_steer.report.page import Page, Section, glossary

_COLOURS = {"vector": "#8e4fb5", "prompt": "#2a9d6f"}
_PROMPTS_SHOWN = 8
_QUESTIONS = {
    "task": (
        "Can the judge tell the values apart?",
        "It should take real held-out texts for their own value far more often than a guess "
        "would, or its score should follow their level. If not, its scores of the samples say "
        "nothing.",
    ),
    "order": (
        "Is the order the model's own?",
        "A curve can be drawn through any values in any order. Values that belong together should "
        "also lie together in the model.",
    ),
}


def save_dial_comparison(result: DialComparison, path: Path) -> Path:
    def facts() -> dict[str, object]:
        return {
            "verdict": result.verdict,
            "setting": result.setting,
            "findings": result.findings,
            "levels": result.levels,
            "samples": result.to_frame(),
        }

    return formats.save(path, table=result.table, facts=facts, page=lambda: _page(result))


def save_crosstalk(result: Crosstalk, path: Path) -> Path:
    def facts() -> dict[str, object]:
        return {"verdict": result.verdict, "setting": result.setting, "samples": result.samples}

    def page() -> Page:
        sections = [
            Section("Scores", [result.table, glossary(crosstalk.MEANINGS)]),
            Section("Samples", [_slider(result.samples.assign(path="both dials"), opens=False)]),
        ]
        return Page(
            title="Two dials", headline=result.verdict, setting=result.setting, sections=sections
        )

    return formats.save(path, table=result.table, facts=facts, page=page)


def _page(result: DialComparison) -> Page:
    rows = {name: row.meaning for name, row in result.rows.items()}
    opens = all(isinstance(prompt, str) for prompt in result.prompts)
    sections = [
        findings.section(result.found, _QUESTIONS),
        Section(
            "Asked against achieved",
            [
                "The judge's mean score of the samples, beside that of real texts which the fit "
                "never saw. A calibrated dial lies on the dashed line.",
                asked_against_achieved(result),
            ],
        ),
        Section(
            "Samples",
            [
                "The first sample of each prompt, as it came. The judge's score follows in grey.",
                _slider(result.to_frame(), opens),
            ],
        ),
        Section(
            "Fluency against effect",
            [
                "A large dot for each way of asking, and a small one for each of its values. "
                "The best lie low and to the left.",
                fluency_against_effect(result),
            ],
        ),
        Section("Scores", [result.table, glossary(rows), glossary(comparison.MEANINGS)]),
    ]
    title = result.manifold.name
    return Page(title=title, headline=result.verdict, setting=result.setting, sections=sections)


def asked_against_achieved(result: DialComparison) -> go.Figure:
    figure = go.Figure()
    labels = [style.text(value) for value in result.manifold.values]
    for name, levels in result.levels.groupby("path", sort=False):
        line = {"color": _colour(name), "width": 3.5 if name == "manifold" else 1.5}
        figure.add_scatter(x=labels, y=levels["achieved"], name=name, line=line)
    figure.add_scatter(
        x=labels, y=levels["real"], name="real texts", line={"color": "#1d2329", "dash": "dash"}
    )
    is_one_number = result.reference.means.shape[1] == 1
    figure.update_traces(mode="lines+markers")
    figure.update_xaxes(title="asked for", type="category")
    figure.update_yaxes(title="judged" if is_one_number else "judged probability of that value")
    return style.styled(figure, height=400)


def fluency_against_effect(result: DialComparison) -> go.Figure:
    figure = go.Figure()
    for name, levels in result.levels.groupby("path", sort=False):
        figure.add_scatter(
            x=levels["perplexity"],
            y=levels["gap"],
            hovertext=[style.text(value) for value in levels["to"]],
            marker={"color": _colour(name), "size": 6, "opacity": 0.45},
            legendgroup=name,
            showlegend=False,
            name=name,
        )
        figure.add_scatter(
            x=[result.table.loc[name, "perplexity"]],
            y=[result.table.loc[name, "gap"]],
            marker={"color": _colour(name), "size": 16},
            legendgroup=name,
            name=name,
        )
    figure.update_traces(mode="markers")
    figure.update_xaxes(title="perplexity, over unsteered")
    figure.update_yaxes(title="gap to real texts", rangemode="tozero")
    return style.styled(figure, height=380)


def _colour(path: str) -> str:
    return _COLOURS.get(path) or style.path_colour(path)


def _slider(samples: pd.DataFrame, opens: bool) -> Markup:
    """Samples behind a slider of values and a choice of paths.

    `opens` says whether a prompt is the opening of its text, and not a question before it.
    """
    values = list(dict.fromkeys(to for to in samples["to"] if to is not None))
    paths = list(dict.fromkeys(samples["path"]))
    panels = []
    for path, of_path in samples.groupby("path", sort=False):
        for index, value in enumerate(values or [None]):
            at_value = of_path[[to is None or to == value for to in of_path["to"]]]
            shown = at_value.drop_duplicates("prompt").head(_PROMPTS_SHOWN)
            lines = [(x.prompt, x.text, _spelled(x.judged, ".2f")) for x in shown.itertuples()]
            panels.append({"path": path, "index": index, "lines": lines})
    source = (files(__package__) / "samples.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    labels = [_spelled(value) for value in values]
    return Markup(template.render(labels=labels, paths=paths, panels=panels, opens=opens))


def _spelled(value: object, digits: str = ".3g") -> str:
    if isinstance(value, tuple):
        return ", ".join(_spelled(part, digits) for part in value)
    return format(value, digits) if isinstance(value, float) else spell(value)  # type: ignore[arg-type]
