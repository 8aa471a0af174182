"""Fixtures for a client of the server that run.sh starts."""

import json
import os
import subprocess
from dataclasses import dataclass
from functools import cache

import pytest
import small

import manifold_steer as ms


@pytest.fixture(scope="session")
def client():
    """nnsight, in the sandbox that an ordinary key gets, and never near the public service."""
    addresses = subprocess.check_output(["ip", "-o", "address"], text=True).splitlines()
    alone = all(line.split()[1] == "lo" for line in addresses)
    if not (alone and os.environ.get("NDIF_HOST", "").startswith("http://127.0.0.1:")):
        pytest.fail("Run these tests with `make test-remote`.", pytrace=False)
    import nnsight
    from nnsight.modeling import huggingface
    from nnsight.schema.request import RequestModel

    def untrusted(request):
        return json.dumps(request.model_dump() | {"trusted": False})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RequestModel, "metadata", untrusted)
        patch.setattr(nnsight.CONFIG.APP, "REMOTE_LOGGING", False)
        # nnsight asks the Hub for the id that goes with a name, unless it finds it here.
        patch.setattr(huggingface, "_ID_CACHE", {"gpt2": "gpt2"})
        yield nnsight


@pytest.fixture
def trusted(client, monkeypatch):
    """The server's other mode, which runs a request beside the weights and starts at once."""
    request = client.schema.request.RequestModel
    monkeypatch.setattr(request, "metadata", request.model_dump_json)


@pytest.fixture(scope="session")
def remote(client):
    return ms.wrap("gpt2", remote=True)


@pytest.fixture(scope="session")
def published(client, tmp_path_factory):
    """Saves a small random model where the server can load it, and gives its name."""

    @cache
    def publish(architecture):
        folder = small.saved(tmp_path_factory.mktemp(architecture), architecture)
        client.modeling.huggingface._ID_CACHE[folder] = folder
        return folder

    return publish


@dataclass
class Traffic:
    requests: int = 0
    sent: int = 0
    returned: int = 0


@pytest.fixture
def traffic(client, monkeypatch):
    """Counts what nnsight's own backend sends and receives, results uncompressed."""
    from nnsight.intervention.backends.remote import RemoteBackend

    seen, send, finalize = Traffic(), RemoteBackend.send, RemoteBackend.finalize

    def sending(backend, request, blob):
        assert b"CodeType" not in blob  # bytecode would tie the server to our version of Python
        seen.requests += 1
        seen.sent += len(blob)
        return send(backend, request, blob)

    def receiving(backend, content):
        seen.returned += len(content)
        return finalize(backend, content)

    monkeypatch.setattr(client.CONFIG.API, "COMPRESS", False)
    monkeypatch.setattr(RemoteBackend, "send", sending)
    monkeypatch.setattr(RemoteBackend, "finalize", receiving)
    yield seen
    print(seen)  # docs/results.md quotes these; pytest's -rP shows them
