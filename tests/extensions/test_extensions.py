"""A new path and a new readout are each one small file, and nothing else has to know of them."""

import pytest
import toy
from confidence import Confidence
from jump import Jump

import manifold_steer as ms


def test_both_appear_in_compare_and_on_its_page(tmp_path):
    toy_model, concept = toy.world()
    model = ms.wrap(toy_model.model, layers="blocks", readout=Confidence())
    manifold = ms.fit(model, concept, 1)
    assert list(ms.compare(model, manifold, pairs=2).table.index)[1:] == list(Confidence.baselines)

    result = ms.compare(model, manifold, paths=["manifold", "linear", Jump()], pairs=[(0, 4)])
    assert result.table.loc["jump", "visited"] == 0 < result.table.loc["manifold", "visited"]
    expected = result.examples["jump"].probs.amax(dim=-1).mean()
    assert result.table.loc["jump", "confidence"] == pytest.approx(float(expected))
    page = result.save(tmp_path / "page.html").read_text("utf-8")
    for words in ("jump path", Jump.meaning, "confidence", Confidence.meanings["confidence"]):
        assert words in page

    run = ms.steer(model, manifold, [concept.held_out[0][0]], 0, 4, Jump(), waypoints=4)
    assert run.reached.tolist() == [[0, 0, 4, 4]]
