"""Each way in which a request can fail says what happened, and what to do."""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
import small
import torch

import manifold_steer as ms
from manifold_steer.cli.commands import main
from manifold_steer.running.edits import Add
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.site import Site

pytestmark = pytest.mark.remote

SERVER = Path(__file__).parents[2] / ".venv-ndif" / "bin"


def steer(model, months, **options):
    return ms.steer(model, months, "Due in", "January", "June", **options)


@pytest.fixture
def second_api(client, monkeypatch, tmp_path):
    """Starts another of NDIF's web servers, on the same queue, and points the client at it."""
    started = []

    def start(**settings):
        command = [SERVER / "uvicorn", "ndif.services.api.app:app", "--port", "8002"]
        settings |= {"NDIF_INFLUX_ENABLED": "0", "NNSIGHT_CONFIG": str(tmp_path / "none.yaml")}
        (tmp_path / "none.yaml").write_text("APP: {PYMOUNT: false}")
        started.append(subprocess.Popen(command, env=os.environ | settings, cwd=tmp_path))
        while started[0].poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", 8002)) == 0:
                    monkeypatch.setattr(client.CONFIG.API, "HOST", "http://127.0.0.1:8002")
                    return started[0]
            time.sleep(0.2)
        pytest.fail("The web server did not start.")

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_a_missing_or_malformed_key(client, remote, months, second_api, monkeypatch):
    # Naming a database turns keys on. These two are refused before it is opened.
    second_api(NDIF_POSTGRES_URL="postgresql://127.0.0.1/keys")
    for key in (None, "my-secret"):
        monkeypatch.setattr(client.CONFIG.API, "APIKEY", key)
        with pytest.raises(ValueError, match=r"needs a valid API key.*NDIF_API_KEY") as caught:
            steer(remote, months)
        assert "my-secret" not in str(caught.value)


def test_a_model_that_is_not_deployed(traffic, published):
    folder = published("mistral")
    remote = ms.wrap(folder, remote=True)
    shutil.rmtree(folder)
    with pytest.raises(ValueError, match=r"mistral0 is not deployed.*nnsight.status"):
        ms.fit(remote, ms.concepts.weekdays(), layer=1)
    assert traffic.requests == 1


def test_a_name_that_the_hub_does_not_confirm(client, tmp_path):
    with pytest.raises(ValueError, match="Cannot load the model 'nobody/nothing'"):
        ms.wrap("nobody/nothing", remote=True)
    with pytest.raises(ConnectionError, match="could not be looked up"):
        ms.fit(ms.wrap(small.saved(tmp_path), remote=True), ms.concepts.weekdays(), layer=1)


def test_a_server_that_is_down_is_one_line_from_the_command(client, monkeypatch, tmp_path):
    monkeypatch.setattr(client.CONFIG.API, "HOST", "http://127.0.0.1:8002")
    with pytest.raises(SystemExit, match=r"^manifold-steer: .* http://127.0.0.1:8002 is down.*$"):
        main(["fit", "--remote", "--layer", "10", "--out", f"{tmp_path}/m.safetensors"])


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_server_that_dies_half_way(client, remote, months, second_api, monkeypatch, ending):
    backend, process = client.intervention.backends.remote.RemoteBackend, second_api()
    note, statuses = backend.note, []

    def watching(self, response):
        statuses.append(response.status)
        if response.status == "RUNNING":
            getattr(process, ending)()
        return note(self, response)

    monkeypatch.setattr(backend, "note", watching)
    with pytest.raises(ConnectionError, match="went down before it answered"):
        steer(remote, months, waypoints=200)
    assert "RUNNING" in statuses


def test_out_of_memory_and_its_remedy(traffic, published):
    folder, values = published("gemma2"), ["A", "B", "C"]
    # In one batch, these are more tokens than cpu.py allows. They begin unalike, so none is shared.
    examples = [(f"{v} {i} {'a ' * 80}{v}", v) for v in values for i in range(20)]
    concept = ms.Concept(examples, values)
    with pytest.raises(RuntimeError, match=r"ran out of memory.*memory="):
        ms.fit(ms.wrap(folder, remote=True), concept, layer=1)
    assert traffic.requests == 1
    fitted = ms.fit(ms.wrap(folder, remote=True, memory=2**22), concept, layer=1)
    torch.testing.assert_close(fitted.centroids, ms.fit(folder, concept, layer=1).centroids)


def test_another_fault_on_the_server_is_one_line_and_the_next_call_is_clean(remote, gpt2, months):
    def run(model, offsets):
        intervention = Intervention([(Site(10), Add(offsets))])
        return model.run(
            model.encode(["Due in"], ()), intervention, model.readout(months.values, {})
        )

    with pytest.raises(RuntimeError, match=r"^The request for gpt2 failed on .*width.*$"):
        run(remote, torch.zeros(1, 1, 5))
    points = months.point(["March", "July"])[None]
    ours, theirs = (run(m, points) for m in (remote, ms.wrap(gpt2)))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_what_cannot_work_is_refused_without_a_request(client, remote, traffic, months, days):
    with pytest.raises(RuntimeError, match="need gradients"):
        steer(remote, months, path="pullback")
    with pytest.raises(RuntimeError, match="need gradients"):
        ms.compare(remote, months, paths=["manifold", "pullback"])
    with pytest.raises(RuntimeError, match="need gradients"):
        ms.tune(remote, months, ms.concepts.months())
    with (
        pytest.raises(RuntimeError, match=r"your own trace(.|\n)*model.transformer.h\[10\].output"),
        ms.steering(remote, months, to="May"),
    ):
        pass
    with pytest.raises(ValueError, match="fitted on another model"):
        ms.steer(remote, days, "On", "Monday", "Friday")
    with pytest.raises(ValueError, match="takes no horizon"):
        ms.wrap(remote.model, remote=True, horizon=3)
    with pytest.raises(ValueError, match="language model from the Hugging Face Hub"):
        ms.wrap(client.NNsight(torch.nn.Linear(2, 2)), remote=True)
    assert traffic.requests == 0
