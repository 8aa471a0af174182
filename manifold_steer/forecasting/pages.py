"""What the files of surveys and tracked runs hold."""

from pathlib import Path
from typing import TYPE_CHECKING

from manifold_steer.forecasting import factor_figures as factors
from manifold_steer.forecasting.forecast_figures import forecasts
from manifold_steer.report.formats import save
from manifold_steer.report.page import Page, Section

if TYPE_CHECKING:
    from manifold_steer.forecasting.survey import Survey
    from manifold_steer.forecasting.tracking import Tracker

_SCORES = (
    "Monotone order: the share of triples on the sweep whose outer pair lies farthest apart.\n"
    "Straight-line order: the rank correlation of distances in the factor and in the layer.\n"
    "Arc spread: the distance between the sweep's ends, in steps along it.\n"
    "Probe R²: on unseen series, where every other parameter of the same components varies too.\n"
    "A line is missing where the cloud has collapsed or the score does not apply: "
    "a circle has no monotone order and no arc spread."
)
_QUADRANTS = (
    "Order is the best of straight-line order, order along the shape, and trustworthiness. "
    "Each point is a layer. The large one is the layer that the probe chose, on other series "
    "than it is scored on; the table above is for that layer."
)
_VERDICTS = (
    "A factor is writable where the forecast follows a write of its manifold, and readable only "
    "where an unseen noisy series can be located on it but the forecast does not follow. "
    "These use all of a series' tokens, where the scores above use their mean."
)


def save_survey(result: "Survey", path: Path) -> Path:
    settings = result.instrument.settings

    def page() -> Page:
        summary, name = result.summary, f"Factors in {result.model}"
        parts = summary["quadrant"].str
        verdict = (
            f"Of {len(summary)} swept parameters, {result.model} lays out "
            f"{parts.endswith('organised').sum()} in order, and a linear probe reads "
            f"{parts.startswith('probe high').sum()}."
        )
        lengths = sorted({sweep.process.length for sweep in result.instrument.sweeps.values()})
        setting = (
            f"Series of {' or '.join(map(str, lengths))} samples, {settings['samples']} of them "
            f"for each probe, and seed {settings['seed']}."
        )
        return Page(title=name, headline=verdict, setting=setting, sections=_sections(result))

    table = result.table.set_index("factor")
    facts = {"model": result.model, "settings": settings}
    return save(path, table=table, facts=lambda: facts, page=page)


def _sections(result: "Survey") -> list[Section]:
    summary = result.summary.rename(columns=lambda name: name.replace("_", " "))
    sections = [
        Section("Quadrants", [summary, factors.quadrants(result.table), _QUADRANTS]),
        Section("Scores by layer", [result.plot(), _SCORES]),
    ]
    if result.scans:
        sections.append(
            Section("Readable or writable", [factors.verdicts(result.table), _VERDICTS])
        )
    for name, sweep in result.instrument.sweeps.items():
        parts = [
            "Drag the slider. Each cloud is shown in its first two principal components.",
            factors.knob(sweep, result.clouds[name], result.instrument.collapse_below),
        ]
        if name in result.scans:
            scan = result.scans[name]
            parts += [
                f"Unsteered, the forecast shows this factor with {scan.manifold.task}. Below, an "
                f"unseen series is steered at layer {scan.layer}: along the manifold, along the "
                "chord (linear), by one offset for all tokens (pooled), and along a probe's "
                "direction. A commanded frequency is given as ln Hz.",
                forecasts(result.runs[name]),
            ]
        sections.append(Section(name, parts))
    return sections


def save_tracking(tracker: "Tracker", path: Path) -> Path:
    figure, steps, name = tracker.plot(), tracker.steps, tracker.path.stem
    setting = f"{len(steps)} steps from {steps[0]} to {steps[-1]}, all on the same series."
    sections = [Section("Scores by step and layer", [figure, _SCORES])]
    headline = f"Factors by step in {tracker.path.name}"
    return save(
        path,
        table=tracker.table.set_index("step"),
        facts=lambda: {"settings": tracker.settings},
        page=lambda: Page(title=name, headline=headline, setting=setting, sections=sections),
    )
