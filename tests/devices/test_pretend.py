"""Controls: the pretend devices catch each kind of fault, and allow what real ones allow."""

from contextlib import suppress

import pretend
import pytest
import small
import torch
from families import FAMILIES
from torch import nn

import manifold_steer as ms


def ones(device, **options):
    return torch.ones(3, device=device, **options)


def gru_gradient(training):
    gru = nn.GRU(3, 3).to("cuda").train(training)
    gru(ones("cuda")[None])[0].sum().backward()


def scatter_from_the_cpu():
    ones("cuda")[[0, 1, 2]] = ones("cpu")


FAULTS = {
    "add mixes cpu and cuda:0": lambda: ones("cuda") + ones("cpu"),
    "cat mixes cuda:0 and cuda:1": lambda: torch.cat([ones("cuda:0"), ones("cuda:1")[1:]]),
    "linear mixes": lambda: nn.Linear(3, 3).to("cuda")(ones("cpu")),
    "on cpu has an index on cuda:0": lambda: ones("cpu")[ones("cuda").long()],
    "scattered into cuda:0": scatter_from_the_cpu,
    "NumPy": lambda: ones("cuda").numpy(),
    "CPU generator": lambda: torch.rand(3, device="cuda", generator=torch.Generator()),
    "cuDNN": lambda: gru_gradient(training=False),
    "float64 on MPS": lambda: ones("mps").double(),
    "both moves and casts": lambda: ones("mps").to("cpu", torch.float64),
    "MPS has no linalg_eigh": lambda: torch.linalg.eigh(torch.eye(2, device="mps")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught_even_if_the_code_would_hide_its_error(fault):
    with pytest.raises(pretend.DeviceFault, match=fault), pretend.gpus(), suppress(Exception):
        FAULTS[fault]()


def test_what_a_real_device_allows_is_allowed():
    with pretend.gpus():
        assert (ones("cuda") * torch.tensor(2.0))[torch.tensor([0, 1])].is_cuda
        assert ones("mps").cpu().double().numpy().sum() == 3
        gru_gradient(training=True)
        leaf = ones("cpu", requires_grad=True)
        assert torch.autograd.grad(leaf.to("cuda:1").sum(), leaf)[0].is_cpu


def test_the_default_device_is_followed_and_then_put_back():
    with pretend.gpus(default="cuda:1"):
        assert torch.zeros(1).device == torch.device("cuda:1")
        with torch.device("cpu"):
            assert torch.zeros(1).is_cpu
    assert torch.zeros(1).is_cpu


@pytest.mark.parametrize(
    ("step", "transfers", "waits"),
    [
        (lambda x: (x * 2).softmax(dim=0)[1:].argmax(), 0, 0),
        (lambda x: x.cpu().to("cuda"), 2, 2),
        (lambda x: x.to("cuda:1"), 1, 0),
        (lambda x: bool(x.any()), 1, 1),
        (lambda x: x[[0, 1]], 1, 1),
        (lambda x: x.new_tensor([1.0], device=x.device), 1, 1),
        (lambda x: x.new_tensor([1.0]), 1, 1),
        (lambda x: x[x > 0], 0, 1),
        (lambda x: x.nonzero(), 0, 1),
    ],
)
def test_transfers_and_waits_are_counted(step, transfers, waits):
    with pretend.gpus() as log:
        step(ones("cuda"))
    assert (len(log.transfers), len(log.waits)) == (transfers, waits)


def test_a_spread_model_is_on_both_gpus():
    family = FAMILIES["llama"]()
    with pretend.gpus():
        family.spread()
        gpus = [next(block.parameters()).device.index for block in family.module.model.layers]
    assert gpus == [0, 0, 1]


def test_a_fault_inside_the_library_is_caught_and_its_line_is_named(days, monkeypatch):
    monkeypatch.setattr("manifold_steer.running.edits.moved", lambda x, device, dtype: x.to(dtype))
    with pytest.raises(pretend.DeviceFault, match=r"edits\.py:\d+: sub mixes"), pretend.gpus():
        model = ms.wrap(small.model().to("cuda"), small.tokenizer())
        ms.steer(model, days, "Today is", "Monday", "Friday", waypoints=2)
