"""What may be written over, and where progress is drawn."""

import io
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save

import manifold_steer as ms
from manifold_steer.files import check_output, replacing
from manifold_steer.progress import progress

SAVED = Path(__file__).parent.parent / "data/625c321/curve.safetensors"


def write(path, content):
    with replacing(path) as temporary:
        temporary.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        ("model.safetensors", save({"w": torch.ones(2)}, {"format": "pt"}), SAVED.read_bytes()),
        ("pytorch_model.bin", b"PK\x03\x04 weights", SAVED.read_bytes()),
        ("seasons.yaml", b"values: [a, b]", SAVED.read_bytes()),
        ("model.gguf", b"GGUF architecture llama", b"GGUF architecture controlvector"),
        ("index.html", b"<!doctype html><p>Mine", b"<!doctype html><p>A result"),
        ("concept.json", b'[{"prompt": "x", "value": 1}]', b'{"verdict": "", "table": []}'),
        ("load.csv", b"step,load\n0,1\n", b"step,before,after\n0,1,2\n"),
        ("reviews.csv", b"text,value\nGood,5\n", b"text,token,value\nGood,Good,5\n"),
    ],
    ids=lambda argument: argument if isinstance(argument, str) else "",
)
def test_only_our_own_files_are_replaced(tmp_path, name, theirs, ours):
    path = tmp_path / name
    path.write_bytes(theirs)
    with pytest.raises(FileExistsError, match=name):
        write(path, ours)
    assert path.read_bytes() == theirs and list(tmp_path.iterdir()) == [path]

    path.write_bytes(b"")  # as `tempfile` leaves it
    write(path, ours)
    write(path, ours + b" ")
    assert path.read_bytes().startswith(ours + b" ")


def test_saving_a_manifold_replaces_an_older_one_but_not_weights_behind_a_link(tmp_path):
    path = Path(shutil.copy(SAVED, tmp_path))
    assert check_output(path, ".safetensors") == path
    ms.load(path).save(path)

    (tmp_path / "blob").write_bytes(save({"w": torch.ones(2)}))
    (tmp_path / "model.safetensors").symlink_to(tmp_path / "blob")
    with pytest.raises(FileExistsError):
        ms.load(path).save(tmp_path / "model.safetensors")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_drawn_only_on_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with progress(2, "working") as bar:
        bar.refresh()
    assert ("working" in stream.getvalue()) == is_terminal
