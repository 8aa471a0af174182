"""Concepts of texts on NDIF's own server, against the same model run here."""

import dials
import pytest
import small
import torch

import manifold_steer as ms

pytestmark = pytest.mark.remote

PROMPTS = ["Today is", "The fire started on Monday night and"]


def test_a_dial_is_fitted_and_written_on_the_server(published):
    remote = ms.wrap(published("gpt2"), remote=True)
    local = ms.wrap(small.model(), small.tokenizer())
    dial = ms.fit(remote, dials.levels(), layer=[0, 1], fluency=3)
    fitted_here = ms.fit(local, dials.levels(), layer=[0, 1], fluency=3)
    torch.testing.assert_close(dial.centroids, fitted_here.centroids, atol=1e-4, rtol=1e-4)
    # The strengths and the inner value's offset come from samples, and no seed reaches the server.
    ends = [x.dial.offsets[[0, -1]] for x in (dial, fitted_here)]
    assert torch.cosine_similarity(*ends).min() > 0.999

    for options in ({"to": [1, 3]}, {"to": 3, "start": 1}):
        there = ms.generate(remote, dial, PROMPTS, **options, **dials.GREEDY)
        here = ms.generate(local, dial.unchecked(), PROMPTS, **options, **dials.GREEDY)
        assert list(there.text) == list(here.text)
        assert list(there.perplexity) == pytest.approx(list(here.perplexity), rel=1e-3)
