"""The two actors that let NDIF's own server run with no GPU and no Hub."""

import json
from functools import partial, partialmethod

import ray
import torch
from ndif.services.ray.deployments.controller.controller import _ControllerActor
from ndif.services.ray.sandbox import host
from ndif.services.ray.sandbox.model import SandboxModelDeployment
from nnsight.modeling.huggingface import HuggingFaceModel

MOST_TOKENS = 4096


@ray.remote
class Controller(_ControllerActor):
    def __init__(self, **options):
        # Given no count from the Hub, nnsight sizes a model from its config.
        HuggingFaceModel._hub_parameter_count = lambda *_: None
        _ControllerActor.__init__(self, **options)


@ray.remote
class Model(SandboxModelDeployment):
    def load_from_disk(self):
        """A key that names a revision is served in bfloat16, so one server has both dtypes."""
        torch.cuda.synchronize = lambda: None
        # A busy machine takes more than the usual 30 s to start a sandbox.
        host.spawn = partial(host.spawn, timeout=300)
        host.Pool.acquire = partialmethod(host.Pool.acquire, timeout=300)
        half = json.loads(self.model_key.partition(":")[2])["revision"]
        dtype = torch.bfloat16 if half else torch.float32
        model = HuggingFaceModel.from_model_key(
            self.model_key, dispatch=True, device="cpu", dtype=dtype
        )
        model._module.requires_grad_(False).get_input_embeddings().register_forward_pre_hook(_cap)
        return model


def _cap(embedding, arguments):
    """Stands in for the cap on GPU memory, since really running out would take the machine down."""
    if arguments[0].numel() > MOST_TOKENS:
        raise torch.OutOfMemoryError(f"CUDA out of memory with {arguments[0].numel()} tokens.")
