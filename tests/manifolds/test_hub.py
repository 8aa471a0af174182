"""`ms.load` through the Hub's own client, from a cache that is laid out as the client does it."""

import pytest
import torch
from huggingface_hub import constants

import manifold_steer as ms

COMMIT = "0123456789" * 4


@pytest.fixture
def cached(days, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for kind in ("models", "datasets"):
        repository = tmp_path / f"{kind}--lab--{kind}"
        days.save(repository / "snapshots" / COMMIT / "tiny" / "days.safetensors")
        (repository / "refs").mkdir()
        for revision in ("main", "v1"):
            (repository / "refs" / revision).write_text(COMMIT)


@pytest.mark.parametrize(
    "address",
    [
        "hf://lab/models/tiny/days.safetensors",
        "hf://lab/models@v1/tiny/days.safetensors",
        f"hf://lab/models@{COMMIT}/tiny/days.safetensors",
        "hf://datasets/lab/datasets/tiny/days.safetensors",
        "https://huggingface.co/lab/models/blob/main/tiny/days.safetensors",
        "https://huggingface.co/lab/models/resolve/v1/tiny/days.safetensors?download=true",
    ],
)
def test_an_address_gives_the_saved_manifold(cached, days, address):
    assert torch.equal(ms.load(address).centroids, days.centroids)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://lab/models", "names no file"),
        ("hf://lab/models/other.safetensors", "Cannot get hf://lab/models/other"),
        ("hf://lab/models@v2/tiny/days.safetensors", "Cannot get"),
        ("lab/models/tiny/days.safetensors", 'write "hf://lab/models/tiny'),
    ],
)
def test_a_wrong_address_is_named(cached, address, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        ms.load(address)


@pytest.mark.slow
def test_a_real_file_is_fetched_and_weights_are_no_manifold():
    with pytest.raises(ValueError, match="safetensors file, but not a saved manifold"):
        ms.load("hf://openai-community/gpt2/model.safetensors")
