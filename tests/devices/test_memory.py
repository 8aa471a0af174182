"""Batches fit the memory that there is, and are halved when it runs out."""

import pretend
import pytest
import small
import torch
from families import FAMILIES
from torch.testing import assert_close

import manifold_steer as ms

PROMPTS = [f"Today is {day}, and tomorrow is" for day in ms.concepts.weekdays().values]


def on_cpu():
    torch.empty(2**60, dtype=torch.uint8)  # the allocator's own refusal


def on_cuda():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def on_mps():
    raise RuntimeError("MPS backend out of memory (MPS allocated: 9.06 GiB, max allowed: 9.07 GiB)")


class Cramped:
    """A model whose last block runs out of memory above a number of tokens."""

    def __init__(self, tokens, fail, architecture="gpt2", in_backward=False):
        self.tokens, self.fail, self.failures = tokens, fail, 0
        model = small.model(architecture)
        block = model.get_submodule(small.ARCHITECTURES[architecture][2])[-1]
        block.register_forward_pre_hook(self.watch_gradient if in_backward else self.watch)
        self.model = ms.wrap(model, small.tokenizer())

    def watch(self, block, args):
        self.check(args[0])

    def watch_gradient(self, block, args):
        if args[0].requires_grad:
            args[0].register_hook(self.check)

    def check(self, hidden):
        if hidden.shape[:2].numel() > self.tokens:
            self.failures += 1
            self.fail()


@pytest.mark.parametrize("fail", [on_cpu, on_cuda, on_mps])
def test_fit_and_steer_halve_their_batches_and_give_the_same_answer(fail, tiny, days):
    cramped = Cramped(70, fail)
    assert_close(ms.fit(cramped.model, ms.concepts.weekdays(), 1).centroids, days.centroids)
    assert cramped.failures

    cramped = Cramped(70, fail)
    run = ms.steer(cramped.model, days, PROMPTS, "Monday", "Friday")
    assert cramped.failures
    assert run.engine == "replay"
    assert_close(run.probs, ms.steer(tiny, days, PROMPTS, "Monday", "Friday").probs)


def test_the_inputs_are_split_too_once_a_batch_has_one_waypoint_left(tiny, days, monkeypatch):
    expected = ms.steer(tiny, days, PROMPTS, "Monday", "Friday", waypoints=3)
    cramped = Cramped(30, on_cuda)
    monkeypatch.setattr(cramped.model, "replays", dict)
    run = ms.steer(cramped.model, days, PROMPTS, "Monday", "Friday", waypoints=3)
    assert run.engine == "hook"
    assert_close(run.probs, expected.probs)


@pytest.mark.parametrize("tokens", [24, 12], ids=["fewer waypoints", "fewer inputs"])
def test_a_backward_pass_is_tried_again(tokens, tiny, days):
    cramped = Cramped(tokens, on_mps, in_backward=True)
    path = ms.Pullback(targets=4, controls=3, steps=2)
    run, expected = (
        ms.steer(model, days, PROMPTS, "Monday", "Friday", path, waypoints=4)
        for model in (cramped.model, tiny)
    )
    assert cramped.failures
    assert_close(run.probs, expected.probs, rtol=1e-3, atol=1e-6)


def test_the_error_is_raised_when_one_input_does_not_fit(days):
    with pytest.raises(torch.OutOfMemoryError):
        ms.steer(Cramped(5, on_cuda).model, days.unchecked(), PROMPTS, "Monday", "Friday")


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_what_torch_keeps_for_reuse_counts_as_free(device):
    def budget(reserved):
        memory = pretend.Memory(total=24 * 2**30, reserved=reserved, allocated=16 * 2**30)
        family = FAMILIES["module"]()
        with pretend.gpus(memory=memory):
            family.to(device)
            return family.wrap().memory

    assert budget(reserved=16 * 2**30) == budget(reserved=23 * 2**30) == 2 * 2**30


def test_the_processes_of_a_sharded_model_agree_on_a_budget_whatever_is_free():
    def budget(allocated):
        family = FAMILIES["module"]()
        with pretend.gpus(memory=pretend.Memory(24 * 2**30, allocated, allocated)):
            family.to("cuda")
            weight = family.module.head.weight
            weight.to_local = lambda: weight  # as a DTensor has
            return family.wrap().memory

    assert budget(allocated=2**30) == budget(allocated=5 * 2**30) == 4 * 2**30
