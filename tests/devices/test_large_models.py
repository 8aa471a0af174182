"""The engines that run large models give the answers of a whole model in one process."""

import os
import socket
import subprocess
import sys

import pytest
import small
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

job = pytest.importorskip("large_model_job", reason="it uses transformers 5", exc_type=ImportError)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    small.model("llama", vocab_size=640).save_pretrained(folder)  # which two processes can split
    small.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def alone(folder):
    return job.answers(AutoModelForCausalLM.from_pretrained(folder))


@pytest.fixture(scope="module")
def pair(folder, tmp_path_factory):
    """What each of two processes found under `accelerate launch`, which meet on loopback."""
    results = tmp_path_factory.mktemp("results")
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    # Without --multi_gpu, accelerate starts several processes only through MPI.
    command = [
        *(sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"),
        *("--num_machines=1", "--mixed_precision=no", "--dynamo_backend=no"),
        *("--main_process_ip=127.0.0.1", f"--main_process_port={free_port}"),
        *(job.__file__, folder, results),
    ]
    loopback = "lo" if sys.platform == "linux" else "lo0"
    settings = {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    subprocess.run(command, check=True, timeout=600, env=os.environ | settings)
    return [torch.load(results / f"{rank}.pt") for rank in range(2)]


def assert_same_answers(found, alone):
    assert found["hook reason"] == ""
    assert_close(found["answers"], alone["answers"], atol=1e-4, rtol=1e-4)


def test_a_device_map_with_blocks_on_disk(folder, alone, tmp_path):
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.1"], "cpu")
    places |= dict.fromkeys(["model.layers.0", "model.layers.2", "model.norm", "lm_head"], "disk")
    model = AutoModelForCausalLM.from_pretrained(folder, device_map=places, offload_folder=tmp_path)
    assert model.lm_head.weight.is_meta
    assert_same_answers(job.answers(model), alone)


def test_data_parallelism_halves_each_processs_work(pair, alone):
    for process in pair:
        assert_same_answers(process["data parallel"], alone)
        assert process["data parallel"]["fitted tokens"] < 0.6 * alone["fitted tokens"]


@pytest.mark.parametrize("way", ["tensor parallel", "both"])
def test_tensor_parallelism_with_half_of_the_weights_in_each_process(pair, alone, way):
    for process in pair:
        assert process["rows held"] == small.LLAMA["intermediate_size"] // 2
        assert_same_answers(process[way], alone)
