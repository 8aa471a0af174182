import pandas as pd
import pytest
import toy
from browser import opened

import manifold_steer as ms
from manifold_steer.report import comparison_page, formats

MARKUP = ["<b>bold</b>", "</script><img src=x>", "$x$ & %{y}", "<a href='b'>a</a>"]


def test_the_page_works_offline_and_markup_stays_text(tiny, tmp_path):
    groups = [[(f"<i>{word}</i> {value}", value) for value in MARKUP] for word in ("one", "two")]
    manifold = ms.fit(tiny, ms.Concept.from_groups(groups, MARKUP, name="<u>sizes</u>"), 1)
    result = ms.compare(tiny, manifold, waypoints=5)
    with opened(result.save(tmp_path / "page.html")) as page:
        assert page.locator("body > *").first.inner_text() == result.verdict
        assert (
            page.locator(".plotly-graph-div").first.locator(".legendtext").all_text_contents()
            == MARKUP
        )
        assert page.locator("body").locator("b, i, u, img").count() == 0
        assert "<i>two</i> <b>bold</b>" in page.inner_text("body")
        assert page.locator("canvas").count() >= 2


def test_a_curves_figures_hold_the_runs_numbers(tiny, days):
    run = ms.steer(tiny, days, ["Today is"], 0, 3, waypoints=5)
    assert {line.name: line.y.tolist() for line in run.plot().data} == dict(
        zip(days.values, run.probs[0].T.tolist(), strict=False)
    )
    assert list(days.plot().data[1].text) == days.values


def test_a_surface_gets_a_sheet_and_a_film_strip(tmp_path):
    model, concept = toy.world((4, 5), ("line", "circle"))
    result = ms.compare(model, ms.fit(model, concept, 1), pairs=3, prompts=2)
    strip, shape = (section.parts[1] for section in comparison_page.path_sections(result))
    assert [trace.type for trace in strip.data].count("heatmap") == 14
    assert [trace.type for trace in shape.data] == [
        "surface",
        "scatter3d",
        "scatter3d",
        "scatter3d",
    ]


@pytest.mark.parametrize("text", ["=1+1", "@cell", "-x"])
def test_a_table_holds_no_formula(text, tmp_path):
    formats.save(
        tmp_path / "t.csv", table=pd.DataFrame({"x": [-1.5]}, [text]), facts=dict, page=None
    )
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == f"'{text},-1.5"
