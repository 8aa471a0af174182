"""What the files of a comparison hold."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from manifold_steer.evaluation.comparison import Comparison
from manifold_steer.manifolds.task import spell
from manifold_steer.report import findings
from manifold_steer.report.figures import shape
from manifold_steer.report.formats import save
from manifold_steer.report.output_figures import usual_figure
from manifold_steer.report.page import Page, Part, Section, glossary

_COLUMNS_IN_A_TABLE = 4
_MAX_PROMPTS = 50
_MAX_CHARACTERS = 200  # of a prompt, from its end


def save_comparison(result: Comparison, path: Path) -> Path:
    def page() -> Page:
        return Page(
            title=f"{result.manifold.name} on {result.model}",
            headline=result.verdict,
            setting=result.setting,
            sections=[
                findings.section(result.found),
                *path_sections(result),
                *evidence_sections(result),
            ],
        )

    return save(path, table=result.table, facts=lambda: _facts(result), page=page)


def path_sections(result: Comparison) -> list[Section]:
    """The longest pair: the outputs along its paths, and those paths in space."""
    space, examples = result.manifold.space, result.examples
    runs = {name: run for name, run in examples.items() if result.paths[name].is_drawn} or examples
    first = next(iter(runs.values()))
    ends = space.nearest(first.route.coordinates[0, [0, -1]])
    start, end = (spell(space.values[index]) for index in ends)
    sections = [
        Section(
            f"Outputs from {start} to {end}",
            ["The longest of the pairs, over all the inputs.", usual_figure(runs)],
        ),
        Section(
            "The paths among the activations",
            [
                "In the centroids' first three principal components. Drag to turn.",
                shape(result.manifold, runs),
            ],
        ),
    ]
    if (own_figure := first.readout.figure(examples)) is not None:
        lead = "One of the inputs, along the longest pair."
        sections.insert(0, Section("What the model gives along each path", [lead, own_figure]))
    return sections


def evidence_sections(result: Comparison) -> list[Section]:
    """The scores, the tests behind the verdict, and the inputs."""
    sections = [_scores(result)]
    if len(result.tests):
        error = result.judged_by.replace("_", " ")
        lead = f"Each path's {error} less the manifold's. Above 0, the manifold did better."
        sections.append(Section("Paired tests", [lead, result.tests]))
    if len(result.manifold.values) > 2:
        sections.append(_isometry(result))
    prompts = [x for x in result.inputs if isinstance(x, str)][:_MAX_PROMPTS]
    if prompts:
        shown = [x if len(x) < _MAX_CHARACTERS else f"…{x[-_MAX_CHARACTERS:]}" for x in prompts]
        sections.append(Section("Inputs", ["\n".join(repr(prompt) for prompt in shown)]))
    return sections


def _scores(result: Comparison) -> Section:
    table, parts = result.table, list[Part]()
    if record := str(result.manifold.task):
        parts.append(f"Unsteered, on the fitted examples: {record}.")
    parts.append("Means, with 95% intervals from resampling both pairs and templates.")
    cells = pd.DataFrame(index=table.index)
    for name in result.names:
        if name != "energy_sum":
            figures = table[[name, f"{name}_low", f"{name}_high"]].to_numpy()
            cells[name.replace("_", " ")] = [_with_interval(*row) for row in figures]
    for start in range(0, cells.shape[1], _COLUMNS_IN_A_TABLE):
        parts.append(cells.iloc[:, start : start + _COLUMNS_IN_A_TABLE])
    parts.append(glossary({name: path.meaning for name, path in result.paths.items()}))
    parts.append(glossary(result.meanings))
    parts += [run.route.summary for run in result.examples.values() if run.route.summary]
    return Section("Scores", parts)


def _with_interval(mean: float, low: float, high: float) -> str:
    return "–" if pd.isna(mean) else f"{mean:.3g} ({low:.3g} to {high:.3g})"


def _isometry(result: Comparison) -> Section:
    lead = (
        "Pearson r between distances among activations and among outputs. Arc lengths correlate "
        "even for random centroids, since both count steps. Chords tell a real shape from none. "
        "“linear” sets activation chords against output arcs."
    )
    parts = [lead, result.isometry.table, result.isometry.plot()]
    return Section("Isometry, beside its nulls", parts)


def _facts(result: Comparison) -> dict[str, Any]:
    manifold, task = result.manifold, result.manifold.task
    return {
        "verdict": result.verdict,
        "claims_geometry": result.claims_geometry,
        "findings": result.findings,
        "setting": result.setting,
        "model": result.model,
        "concept": manifold.name,
        "layer": manifold.layer,
        "engine": result.engine,
        "seed": result.seed,
        "pairs": result.pairs.tolist(),
        "task": {
            "accuracy": task.accuracy,
            "chance": task.chance,
            "concept_mass": task.concept_mass,
            "right_mass": task.right_mass,
        },
        "tests": result.tests,
        "order": asdict(result.order),
        "isometry": result.isometry.table if len(manifold.values) > 2 else None,
    }
