"""Work is shared among processes only when asked, and gives the one-process answer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import toy
from torch.testing import assert_close

import manifold_steer as ms

HERE = Path(__file__).parent
TORCHRUN = [
    *("-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"),
    *("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """What the two processes of a pair found, and then one that ran alone."""
    folder = tmp_path_factory.mktemp("processes")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(HERE.parent), os.environ.get("PYTHONPATH", "")]),
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    for launcher in ([], TORCHRUN):
        command = [sys.executable, *launcher, HERE / "job.py", folder]
        subprocess.run(command, check=True, timeout=300, env=environment)
    return [torch.load(folder / f"{rank}.pt") for rank in range(3)]


def test_two_processes_share_the_work_and_get_the_one_process_answer(found):
    *pair, alone = found
    for process in pair:
        assert process["fitted"] == alone["fitted"] / 2
        assert process["steered"] < 0.51 * alone["steered"]
        assert_close(process["table"], alone["table"], atol=1e-4, rtol=1e-4, equal_nan=True)


def test_a_process_with_its_own_job_or_checkpoint_gets_its_own_answer(found):
    for rank, process in enumerate(found):
        assert process["own job"][0, -1] == 1 + rank
        assert_close(process["own centroids"], (1 + rank) * process["centroids"])


def test_a_world_size_in_the_environment_shares_nothing(monkeypatch):
    model, concept = toy.world()
    expected = ms.fit(model, concept, 1).centroids
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert torch.equal(ms.fit(model, concept, 1).centroids, expected)
