"""One request to NDIF, and what to tell the user when it fails."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import httpx
import nnsight
from nnsight.intervention.backends.remote import RemoteError
from nnsight.intervention.serialization import CustomCloudPickler
from pydantic import ValidationError
from websocket import WebSocketException

from manifold_steer.errors import first_line
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer_adapters.remote.parcel import pack, unpack

# `unpack` is the one function that nnsight itself has to send.
nnsight.register(unpack.__module__)

# A manifold named in the user's own remote trace travels as our jobs do. No other pickler changes.
CustomCloudPickler.dispatch_table = CustomCloudPickler.dispatch_table.new_child(
    {Manifold: lambda m: (unpack, pack(replace(m, held_out=(), held_out_groups=())))}
)


class ModelRefused(RuntimeError):
    """The model's own code raised an error, and not the server round it."""


def request(model: Any, job: Callable[..., Any], *arguments: Any) -> Any:
    """`job(model, *arguments)`, run on the server."""
    name, host = model.repo_id, nnsight.CONFIG.API.HOST
    try:
        session = model.session(remote=True)
    except (OSError, ValueError, httpx.HTTPError) as error:
        raise ConnectionError(
            f"NDIF knows a model by its id on the Hugging Face Hub, and {name!r} could not be "
            f"looked up there: {first_line(error)}"
        ) from error
    parcel = pack((job, arguments))
    try:
        with session:
            sent, given = unpack(*parcel)
            result = nnsight.save(sent(model, *given))
    except RemoteError as error:
        if isinstance(error.__cause__, httpx.TransportError):
            raise _lost(host, error.__cause__) from error
        raise _explained(str(error).strip(), name, host) from error
    # A socket that the server closes in good order gives an empty message, which does not parse.
    except (OSError, WebSocketException, httpx.HTTPError, ValidationError) as error:
        raise _lost(host, error) from error
    return result


def _explained(message: str, name: str, host: str) -> Exception:
    """The server reports every failure as text."""
    headline = first_line(message)
    if "API key" in headline:  # not repeated, since it may quote the key
        return ValueError(
            f"{host} needs a valid API key. Get one at https://login.ndif.us, and set "
            "NDIF_API_KEY or call nnsight.login()."
        )
    if re.search(r"not deploy|(provisioning|starting) model", headline):
        return ValueError(
            f"{name} is not deployed on {host}, and could not be. nnsight.status() lists the "
            f"models that are. ({headline})"
        )
    if not (causes := re.findall(r"^[\w.]*(?:Error|Exception)(?::.*)?$", message, re.MULTILINE)):
        return RuntimeError(f"{host} did not finish the request for {name}: {headline}")
    if re.search(r"out of memory|MemoryError|can't allocate memory", causes[-1]):
        return RuntimeError(
            f"{name} ran out of memory on {host}. Send smaller batches, as with "
            f"ms.wrap(model, remote=True, memory=2**26), or shorter prompts. ({causes[-1]})"
        )
    kind = ModelRefused if re.search(r"/transformers(_modules)?/", message) else RuntimeError
    return kind(f"The request for {name} failed on {host}: {causes[-1]}")


def _lost(host: str, error: object) -> ConnectionError:
    reason = "it closed the connection" if isinstance(error, ValidationError) else first_line(error)
    return ConnectionError(
        f"The NDIF server at {host} is down, or went down before it answered ({reason}). "
        "Check NDIF_HOST, or try again later."
    )
