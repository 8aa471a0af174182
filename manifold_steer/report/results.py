"""What the files of comparisons, scans and moves hold."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from manifold_steer.forecasting.forecast_figures import forecasts
from manifold_steer.manifolds.task import spell
from manifold_steer.report import figures, page
from manifold_steer.report.formats import save
from manifold_steer.report.page import Section

if TYPE_CHECKING:
    from manifold_steer.evaluation.comparison import Comparison
    from manifold_steer.forecasting.move import Move
    from manifold_steer.manifolds.scan import Scan

_MEANINGS = {
    "tracking_error": "distance from each output to the natural output that was asked for",
    "energy": "distance to the nearest natural output, which even a path that stays put keeps low",
    "position_error": "distance from the position that an output expresses to the commanded one",
    "drift": "the same on the axis that was held",
    "on_track": "share of waypoints within a step of the command, for ends 3 or more apart",
    "visited": "share of the values on the way that the output reaches, for the same ends",
    "sharpness": "how like one real car a frame is: 1 for a real frame, 2/3 for two ghosts",
    "concept_mass": "probability on the concept's words",
    "amplitude": "of the forecast's sine, in standard deviations of the input series",
    "level": "the forecast's mean above the input's, in the same unit",
    "quantile_width": "from the 10% to the 90% quantile, in the same unit",
    "level_change": "as each change, the mean absolute difference from the unsteered forecast's",
    "distance": "from the written activation to the manifold, where the examples' spread is 1",
    "side_effects": "KL divergence from the unsteered output, over the other tokens",
}


def save_comparison(result: "Comparison", path: Path) -> Path:
    task = result.manifold.task

    def facts() -> dict[str, Any]:
        return {
            "verdict": result.verdict,
            "claims_geometry": result.claims_geometry,
            "setting": result.setting,
            "model": result.model,
            "concept": result.manifold.name,
            "layer": result.manifold.layer,
            "engine": result.engine,
            "seed": result.seed,
            "pairs": result.pairs.tolist(),
            "task": {
                key: getattr(task, key)
                for key in ("accuracy", "chance", "concept_mass", "right_mass")
            },
            "tests": result.tests,
            "order": asdict(result.order),
            "isometry": result.isometry.table if len(result.manifold.values) > 2 else None,
        }

    def write_page() -> Path:
        sections = [*path_sections(result), *evidence_sections(result)]
        return page.write(
            path,
            f"{result.manifold.name} on {result.model}",
            result.verdict,
            result.setting,
            sections,
        )

    return save(path, result.table, facts, write_page)


def path_sections(result: "Comparison") -> list[Section]:
    """The longest pair: the outputs along its paths, and those paths in space."""
    manifold, space = result.manifold, result.manifold.space
    drawn = ("manifold", "linear", "geodesic", "pullback")
    runs = {name: run for name, run in result.examples.items() if name in drawn} or result.examples
    u = next(iter(runs.values())).route.coordinates[0]
    start, end = (spell(space.values[i]) for i in space.nearest(u[[0, -1]]))
    sections = []
    if "quantiles" in next(iter(runs.values())).results:
        lead = "One of the inputs, along the longest pair. Drag the slider to move the command."
        sections.append(Section("Forecasts along each path", [lead, forecasts(result.examples)]))
    return [
        *sections,
        Section(
            f"Outputs from {start} to {end}",
            ["The longest of the pairs, over all the inputs.", figures.along(runs)],
        ),
        Section(
            "The paths among the activations",
            [
                "In the centroids' first three principal components. Drag to turn.",
                figures.shape(manifold, runs),
            ],
        ),
    ]


def evidence_sections(result: "Comparison") -> list[Section]:
    """The scores, the tests behind the verdict, and the inputs."""
    table, task, order = result.table, result.manifold.task, result.order
    cells = pd.DataFrame(
        {
            name.replace("_", " "): [
                "–" if pd.isna(mean) else f"{mean:.3g} ({low:.3g} to {high:.3g})"
                for mean, low, high in table[[name, f"{name}_low", f"{name}_high"]].to_numpy()
            ]
            for name in result.names
            if name != "energy_sum"
        },
        index=table.index,
    )
    meanings = [
        f"{name.replace('_', ' ').capitalize()}: {_MEANINGS[name]}."
        for name in result.names
        if name in _MEANINGS
    ]
    scores = [f"Unsteered, on the fitted examples: {task}."] * bool(str(task))
    scores += ["Means, with 95% intervals from resampling both pairs and templates."]
    scores += [cells.iloc[:, i : i + 4] for i in range(0, cells.shape[1], 4)]
    scores += [
        "\n".join(meanings),
        *filter(None, (run.summary for run in result.examples.values())),
    ]
    sections = [Section("Scores", scores)]
    if len(result.tests):
        error = result.judged_by.replace("_", " ")
        lead = f"Each path's {error} less the manifold's. Above 0, the manifold did better."
        sections.append(Section("Paired tests", [lead, result.tests]))
    if len(result.manifold.values) > 2:
        rows = pd.DataFrame(
            [list(asdict(order).values())[i : i + 3] for i in (0, 3)],
            ["miss of a centroid left out", "distance between neighbours"],
            ["declared order", "shuffled orders", "p"],
        )
        caution = (
            "Pearson r between distances among activations and among outputs. Arc lengths "
            "correlate even for random centroids, since both count steps. Chords tell a real shape "
            "from none. “linear” sets activation chords against output arcs."
        )
        sections.append(Section("Is the order real?", ["Lower is better.", rows]))
        sections.append(
            Section(
                "Isometry, beside its nulls",
                [caution, result.isometry.table, result.isometry.plot()],
            )
        )
    if prompts := [
        repr(x if len(x) < 200 else f"…{x[-200:]}") for x in result.inputs if isinstance(x, str)
    ]:
        sections.append(Section("Inputs", ["\n".join(prompts[:50])]))
    return sections


def save_scan(result: "Scan", path: Path) -> Path:
    name = f"{result.name} on {result.model}"
    lead = (
        "Readability is how well locating an unseen example on the manifold finds its value. "
        "Steerability is how well the output follows when the manifold is written. "
        "Each is 1 for no error, and 0 for a blind guess's."
    )
    sections = [Section("By layer", [lead, result.plot(), result.table])]
    return save(
        path,
        result.table,
        lambda: {"verdict": result.verdict, "model": result.model, "layer": result.layer},
        lambda: page.write(path, name, result.verdict, name, sections),
    )


def save_move(result: "Move", path: Path) -> Path:
    manifold = result.run.manifold
    table = pd.DataFrame({"before": result.before, "after": result.after}).rename_axis("step")
    facts = {
        "located": result.located.tolist(),
        "distance": result.distance,
        "cautions": result.cautions,
    }

    def write_page() -> Path:
        setting = f"Layer {manifold.layer}, {result.run.write} write."
        parts = [*(f"Caution: {caution}" for caution in result.cautions), result.plot()]
        return page.write(
            path, manifold.name, result.summary, setting, [Section("Forecasts", parts)]
        )

    return save(path, table, lambda: facts, write_page)
