"""A job that is too large to hold at once gives what it would have given whole."""

import pytest
import torch

import manifold_steer as ms
from manifold_steer.manifolds import scan
from manifold_steer.manifolds.paths import in_parts

PROMPTS = ["Today is", "We meet on", "See you next", "It was a", "The shop is closed on"]


@pytest.mark.parametrize("path", ["manifold", "linear", "transport"])
def test_inputs_with_their_own_paths_run_in_parts(tiny, days, monkeypatch, path):
    def run():
        with ms.steering(tiny, days, to=[0, 1, 2, 3, 4], strength=0.5):
            return ms.steer(tiny, days, PROMPTS, None, [4, 3, 2, 1, 0], path, waypoints=6)

    whole = run()
    monkeypatch.setattr(in_parts, "_NUMBERS", 2 * 6 * days.subspace.rank)
    parted = run()
    assert isinstance(parted.route, in_parts.RouteInParts)
    for name in ("probs", "points", "coordinates"):
        torch.testing.assert_close(getattr(parted, name), getattr(whole, name))
    assert (parted.write, parted.prompts) == (whole.write, PROMPTS)


def test_a_scan_of_a_sample_fits_its_layer_on_every_example(tiny, monkeypatch):
    concept = ms.concepts.weekdays()
    monkeypatch.setattr(scan, "_FEW_ACTIVATIONS", 0)
    monkeypatch.setattr(scan, "_KEPT_NUMBERS", len(concept.examples) * tiny.width)
    sizes, collect = [], scan.Fitting.collect

    def counted(fitting, sites, rows):
        sizes.append(len(sites) * len(rows))
        return collect(fitting, sites, rows)

    monkeypatch.setattr(scan.Fitting, "collect", counted)
    found = ms.scan(tiny, concept)
    assert sum(sizes[:2]) <= 1.05 * len(concept.examples)
    torch.testing.assert_close(
        found.manifold.centroids, ms.fit(tiny, concept, found.layer).centroids
    )
