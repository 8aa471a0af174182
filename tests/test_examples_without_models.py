"""The docstring examples of the parts that need no pretrained model give what they show."""

import doctest
import importlib

import pytest
import torch

import manifold_steer as ms

MODULES = [
    "clouds.scores",
    "clouds.topology",
    "evaluation.probes",
    "evaluation.quadrants",
    "geometry.domain",
    "signals.components",
    "signals.factors",
    "signals.parameters",
    "signals.process",
    "signals.readouts",
    "signals.shapes",
    "signals.sweeps",
    "worlds.concepts",
    "worlds.model",
    "worlds.pixels",
    "worlds.rollouts",
    "worlds.training",
]


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name):
    if name.startswith("worlds"):
        pytest.importorskip("gymnasium")
    module = importlib.import_module(f"manifold_steer.{name}")
    result = doctest.testmod(module, extraglobs={"ms": ms, "torch": torch})
    assert result.attempted > 0
    assert result.failed == 0
