"""What every result offers: a table in long form, its files, and a display in a notebook."""

import json

import dials
import numpy as np
import pandas as pd
import plotly.io
import pytest
import torch
import toy
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import manifold_steer as ms
from manifold_steer.results import Result

PROMPTS = ["<b>Today</b> is", "=Rain on"]
SMALL = {"length": 64, "steps": 16, "samples": 64}
PLOTLY = "application/vnd.plotly.v1+json"


def plain_model():
    return torch.nn.Sequential(torch.nn.Identity(), torch.nn.Tanh())


def surface_run():
    model, concept = toy.world((4, 5), ("line", "circle"))
    inputs = [x for x, _ in concept.held_out[:2]]
    return ms.steer(model, ms.fit(model, concept, 1), inputs, None, "v7", waypoints=3)


def vector_run():
    _, concept = toy.world()
    model = ms.wrap(plain_model())
    return ms.steer(model, ms.fit(model, concept, 0), [concept.examples[0][0]], "v0", "v3")


def judged(tiny, concepts):
    def length(texts):
        return [len(text) for text in texts]

    fitted = [ms.fit(tiny, concept, layer=1, fluency=3) for concept in concepts]
    manifold, judge = (fitted, [length] * 2) if len(fitted) > 1 else (fitted[0], length)
    options = {"samples": 2, "generation": {"max_new_tokens": 3}}
    return ms.compare(tiny, manifold, PROMPTS * 2, judge=judge, **options)


MAKERS = {
    "manifold": lambda tiny, days, folder: days,
    "trajectory": lambda tiny, days, folder: ms.steer(tiny, days, PROMPTS, 0, 3, waypoints=4),
    "surface": lambda *_: surface_run(),
    "vectors": lambda *_: vector_run(),
    "reading": lambda tiny, days, folder: ms.read(tiny, days, PROMPTS),
    "scan": lambda *_: ms.scan(*toy.world()),
    "comparison": lambda tiny, days, folder: ms.compare(tiny, days, pairs=5, waypoints=3),
    "isometry": lambda tiny, days, folder: ms.isometry(days),
    "discovery": lambda *_: ms.discover(ms.signals.shape("circle")[0]),
    "no shape": lambda *_: ms.discover(np.ones((30, 2))),
    "survey": lambda *_: ms.sweep(plain_model(), "sine_amplitude", **SMALL),
    "tracker": lambda tiny, days, folder: ms.track(
        [plain_model()], folder / "run.jsonl", "sine_amplitude", **SMALL
    ),
    "dial": lambda tiny, days, folder: judged(tiny, [dials.levels()]),
    "two dials": lambda tiny, days, folder: judged(tiny, [dials.levels(), dials.ring()]),
}


def displayed(result, monkeypatch):
    """The outputs of a notebook's cell that ends in the result."""
    monkeypatch.setattr(plotly.io.renderers, "default", "plotly_mimetype")
    shell = InteractiveShell.instance()
    try:
        with capture_output() as captured:
            shell.display_formatter.format(result)
    finally:
        InteractiveShell.clear_instance()
    return [output.data for output in captured.outputs]


@pytest.mark.parametrize("kind", MAKERS)
def test_a_result_has_a_table_files_and_a_display(kind, tiny, days, tmp_path, monkeypatch):
    result = MAKERS[kind](tiny, days, tmp_path)
    frame = result.to_frame()
    assert type(frame) is pd.DataFrame and isinstance(frame.index, pd.RangeIndex)
    assert len(frame) or kind == "no shape"

    for _ in range(2):  # the second time replaces our own files
        table = pd.read_csv(result.save(tmp_path / "result.csv"))
        rows = json.loads(result.save(tmp_path / "result.json").read_text())["table"]
    assert len(table) == len(rows)
    assert result.save(tmp_path / "result.html").read_text().startswith("<!doctype html>")

    summary, figure = displayed(result, monkeypatch)
    assert "<b>" not in summary["text/html"]
    assert len(figure[PLOTLY]["data"]) == len(result.plot().data) > 0


def test_every_public_result_shares_the_base():
    classes = [getattr(ms, name) for name in ms.__all__ if name[0].isupper()]
    results = [kind for kind in classes if hasattr(kind, "plot")]
    assert ms.Move in results and all(issubclass(kind, Result) for kind in results)


def test_a_trajectory_names_its_prompts_values_and_answers(tiny, days, tmp_path):
    run = ms.steer(tiny, days, PROMPTS, "Saturday", "Tuesday", waypoints=4)
    assert run.prompts == PROMPTS and [list(ids) for ids in run.inputs] == tiny.tokens(PROMPTS)
    assert "from Saturday to Tuesday" in repr(run) and PROMPTS[0] in repr(run)
    frame = run.to_frame().set_index(["prompt", "value", "answer"])
    row = frame.loc[PROMPTS[1], "Monday", "Friday"]
    assert (row["waypoint"], row["probability"]) == (2, run.probs[1, 2, 4])
    assert row["reached"] == days.values[run.probs[1, 2, :7].argmax()]
    assert "'=Rain on" in run.save(tmp_path / "run.csv").read_text()


def test_a_manifolds_table_holds_its_points(days):
    friday = days.to_frame().query("value == 'Friday'").sort_values("component")["activation"]
    lifted = days.subspace.lift(torch.tensor(friday.tolist(), dtype=torch.float64))
    assert torch.allclose(lifted.float(), days.point("Friday"), atol=1e-5)


def test_a_comparisons_rows_average_to_its_table(tiny, days):
    result = ms.compare(tiny, days, pairs=[("Monday", "Thursday"), ("Friday", "Sunday")])
    frame = result.to_frame()
    means = frame.groupby(["path", "score"])["value"].mean().unstack()
    expected = result.table[result.names]
    assert np.allclose(means.loc[expected.index, result.names], expected, equal_nan=True)
    row = frame.query("path == 'linear' and score == 'tracking_error' and input == 3").iloc[1]
    assert (row["prompt"], row["start"], row["end"]) == (result.inputs[3], "Friday", "Sunday")
    assert row["value"] == result.scores["linear"]["tracking_error"][3, 1]


def test_a_discoverys_rows_are_its_coordinates():
    found = ms.discover(ms.signals.shape("cylinder")[0])
    table = found.to_frame().pivot(index="point", columns="kind", values="coordinate")
    assert np.array_equal(table[["circle", "line"]], found.coordinates)


def test_a_tracker_with_no_steps_shows_without_a_figure(tmp_path, monkeypatch):
    tracker = ms.Tracker(tmp_path / "run.jsonl", "sine_amplitude", **SMALL)
    (summary,) = displayed(tracker, monkeypatch)
    assert "0 steps" in summary["text/html"] and tracker.to_frame().empty


def test_a_users_file_is_not_replaced(days, tmp_path):
    (path := tmp_path / "data.csv").write_text("text,value\ngood,5\n")
    with pytest.raises(FileExistsError):
        days.save(path)
    assert path.read_text() == "text,value\ngood,5\n"
