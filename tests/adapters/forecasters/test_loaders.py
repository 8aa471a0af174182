"""A forecaster's loader is found by its entry point alone."""

import json
import sys

import pytest

import manifold_steer as ms

PLUGIN = """
from torch import nn

def load(name, device):
    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A model's folder, beside an installed package that claims it in two ways."""
    (tmp_path / "new_forecaster.py").write_text(PLUGIN)
    (tmp_path / "needy_forecaster.py").write_text("import absent_backend")
    metadata = tmp_path / "new_forecaster-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: new-forecaster\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[manifold_steer.loaders]\n"
        "newcast = new_forecaster:load\n"
        "needy_config = needy_forecaster:load [needy]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "model").mkdir()
    yield tmp_path / "model"
    sys.modules.pop("new_forecaster", None)


@pytest.mark.parametrize("config", [{"model_type": "newcast"}, {"newcast": {}}])
def test_a_new_backend_is_loaded_by_name_with_no_edit_here(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    assert ms.wrap(folder).depth == 3


def test_a_missing_backend_names_the_extra_that_installs_it(folder):
    (folder / "config.json").write_text(json.dumps({"needy_config": {}}))
    with pytest.raises(ModuleNotFoundError, match=r"absent_backend.*\[needy\]"):
        ms.wrap(folder)
