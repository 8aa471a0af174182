"""What must hold whatever the model is. The oracle is a torch hook on the user's own call."""

import gc
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close

import manifold_steer as ms
from manifold_steer_adapters.hooks import hidden, with_hidden


@dataclass(kw_only=True)
class Subject:
    """A small model, and how its user would run it without us."""

    model: Any  # what is passed to ms.fit
    root: nn.Module
    sites: Mapping[int | str, nn.Module]  # by layer, the module whose output it is; first to last
    concept: ms.Concept  # on one axis
    inputs: Sequence[Any]
    call: Callable[[Any], Tensor]  # from one input to what `Trajectory.outputs` holds for it
    engine: str = "replay"
    tolerance: float = 1e-4
    is_thread_safe: bool = True  # whether the model itself can run in two threads at once

    def site(self, h):
        """The part of one input's activation that is written."""
        return h[0]

    def hooked(self, x, layer, change):
        """The user's own call, with a plain hook that changes the flattened site."""

        def hook(module, args, output):
            h = (output if isinstance(output, Tensor) else output[0]).clone()
            self.site(h).copy_(change(self.site(h).flatten().float()).view_as(self.site(h)))
            return h if isinstance(output, Tensor) else type(output)([h, *output[1:]])

        with self.sites[layer].register_forward_hook(hook), torch.no_grad():
            return self.call(x)

    def state(self):
        return [
            (
                id(m),
                m.training,
                list(m._forward_hooks),
                list(m._forward_pre_hooks),
                vars(m).get("forward"),
                vars(m).get("generate"),
                [(p.requires_grad, p.grad is None) for p in m.parameters(recurse=False)],
            )
            for m in self.root.modules()
        ]


def written(manifold, where, write="subspace", own=None):
    """The three writes, from their definitions."""
    x, basis = manifold.point(where), manifold.subspace.basis.float()
    change = {
        "subspace": lambda h: h + basis @ (basis.T @ (x - h)),
        "full": lambda h: x,
        "shift": lambda h: h + x - manifold.point(own),
    }[write]
    return lambda h: change(h.cpu()).to(h.device)


class AnyModel:
    @pytest.fixture(scope="class")
    @classmethod
    def manifold(cls, subject):
        return ms.fit(subject.model, subject.concept, next(iter(subject.sites)), rank=6)

    def steer(self, subject, manifold, inputs=None, **options):
        options = {"waypoints": 4} | options
        return ms.steer(
            subject.model,
            manifold,
            inputs or subject.inputs,
            manifold.values[0],
            manifold.values[2],
            **options,
        )

    def close(self, subject, actual, expected):
        assert_close(
            actual.float().cpu(),
            expected.float().cpu(),
            atol=subject.tolerance,
            rtol=10 * subject.tolerance,
        )

    def assert_is_the_hooks(self, subject, manifold, run, write="subspace", own=None):
        for x, outputs in zip(subject.inputs, run.outputs, strict=True):
            for u, output in zip(run.coordinates, outputs, strict=True):
                self.close(
                    subject,
                    output,
                    subject.hooked(x, manifold.layer, written(manifold, u, write, own)),
                )

    @pytest.mark.parametrize("write", ["subspace", "full", "shift"])
    def test_steer_gives_the_plain_hooks_answer(self, subject, manifold, write):
        own = manifold.values[1]
        run = self.steer(subject, manifold, write=write, coordinates=own)
        self.assert_is_the_hooks(subject, manifold, run, write, own)
        assert run.engine == subject.engine
        assert not torch.allclose(run.outputs[:, 0], run.outputs[:, -1], atol=1e-7, rtol=1e-3)

    def test_transport_stays_put_and_then_gives_the_plain_hooks_answer(self, subject, manifold):
        x, to = subject.inputs[0], manifold.values[2]
        run = ms.steer(subject.model, manifold, [x], None, to, write="transport", waypoints=2)
        changes = [lambda h: h, lambda h: manifold.write(h, to, "transport")]
        for output, change in zip(run.outputs[0], changes, strict=True):
            self.close(subject, output, subject.hooked(x, manifold.layer, change))

    def test_last_site(self, subject):
        last = list(subject.sites)[-1]
        manifold = ms.fit(
            subject.model, subject.concept, -1 if isinstance(last, int) else last, rank=6
        )
        assert manifold.layer == last
        self.assert_is_the_hooks(subject, manifold, self.steer(subject, manifold))

    def test_a_layer_that_does_not_exist(self, subject):
        with pytest.raises(ValueError, match=rf"no layer 99.*{list(subject.sites)[-1]}"):
            ms.fit(subject.model, subject.concept, 99)

    def test_small_batches_give_the_same_answer(self, subject, manifold):
        tight = ms.wrap(subject.model)
        with patch.object(tight, "memory", 1):
            run = ms.steer(
                tight, manifold, subject.inputs, manifold.values[0], manifold.values[2], waypoints=4
            )
        self.close(subject, run.outputs, self.steer(subject, manifold).outputs)

    def test_steering_writes_once_and_the_users_hook_sees_it(self, subject, manifold):
        seen, x, to = [], subject.inputs[0], manifold.values[2]

        def record(module, args, output):
            seen.append((output if isinstance(output, Tensor) else output[0]).detach().clone())

        with subject.sites[manifold.layer].register_forward_hook(record), torch.no_grad():
            subject.call(x)
            calls = len(seen)
            with ms.steering(subject.model, manifold, to=to):
                del seen[calls:]  # its own look at the model
                steered = subject.call(x)
            subject.call(x)
        natural, changed, after = seen[0], seen[calls], seen[2 * calls]
        expected = natural.clone()
        site = subject.site(expected)
        site.copy_(written(manifold, to)(site.flatten().float()).view_as(site))
        self.close(subject, changed, expected)
        assert torch.equal(after, natural)
        self.close(subject, steered, subject.hooked(x, manifold.layer, written(manifold, to)))

    @pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
    def test_an_error_leaves_the_model_as_it_was(self, subject, manifold, error):
        def fail(*_):
            raise error

        natural, before = subject.call(subject.inputs[0]), subject.state()
        with pytest.raises(error), ms.steering(subject.model, manifold, to=manifold.values[1]):
            fail()
        with list(subject.sites.values())[-1].register_forward_hook(fail), pytest.raises(error):
            self.steer(subject, manifold)
        assert subject.state() == before
        assert torch.equal(subject.call(subject.inputs[0]), natural)

    def test_a_block_that_never_reaches_the_site_is_an_error(self, subject, manifold):
        with (
            pytest.raises(RuntimeError, match="never ran"),
            ms.steering(subject.model, manifold, to=manifold.values[1]),
        ):
            pass

    def test_training_mode_changes_nothing_and_is_kept(self, subject, manifold):
        expected = self.steer(subject, manifold).outputs
        subject.root.train()
        try:
            before, run = subject.state(), self.steer(subject, manifold)
            assert subject.state() == before
        finally:
            subject.root.eval()
        self.close(subject, run.outputs, expected)

    def test_gradients_flow_and_reach_no_parameter(self, subject, manifold):
        before = subject.state()
        run = self.steer(subject, manifold, path=ms.Pullback(targets=3, controls=3, steps=5))
        assert run.notes["loss"] < run.notes["chord_loss"]
        assert subject.state() == before

    def test_nothing_is_kept_between_calls(self, subject, manifold):
        def tensors():
            return sum(issubclass(type(x), Tensor) for x in gc.get_objects())

        gc.disable()
        try:
            self.steer(subject, manifold)
            before = tensors()
            for _ in range(5):
                assert not self.steer(subject, manifold).outputs.requires_grad
            assert tensors() <= before
        finally:
            gc.enable()

    def test_a_saved_manifold_steers_the_same(self, subject, manifold, tmp_path):
        loaded = ms.load(manifold.save(tmp_path / "saved.safetensors"))
        assert manifold.subspace.basis.dtype == torch.float64
        assert torch.equal(
            self.steer(subject, loaded).outputs, self.steer(subject, manifold).outputs
        )

    def test_nan_activations_name_the_example(self, subject):
        layer, site = next(iter(subject.sites.items()))
        with (
            site.register_forward_hook(lambda _, __, x: with_hidden(x, hidden(x) * torch.nan)),
            pytest.raises(ValueError, match="NaN or infinite for"),
        ):
            ms.fit(subject.model, subject.concept, layer)

    def require_threads(self, subject):
        if not subject.is_thread_safe:
            pytest.skip("this model cannot run in two threads at once, with or without us")

    def steered_call(self, subject, manifold, to):
        with ms.steering(subject.model, manifold, to=to), torch.no_grad():
            return subject.call(subject.inputs[0])

    def test_threads_that_share_a_model_each_get_their_serial_answer(self, subject, manifold):
        """Eight blocks are open at once, while a ninth thread calls the model plainly."""
        self.require_threads(subject)
        low, high = manifold.space.coordinates[[0, 2], 0].tolist()
        targets = torch.linspace(low, high, 8).tolist()
        expected = [self.steered_call(subject, manifold, to) for to in targets]
        natural, before = subject.call(subject.inputs[0]).detach(), subject.state()
        everyone = threading.Barrier(9, timeout=60)

        def call_with_the_others():
            everyone.wait()
            try:
                with torch.no_grad():
                    return subject.call(subject.inputs[0])
            finally:
                everyone.wait()

        def steered(to):
            with ms.steering(subject.model, manifold, to=to):
                return call_with_the_others()

        with ThreadPoolExecutor(9) as pool:
            plain = pool.submit(call_with_the_others)
            answers = list(pool.map(steered, targets))
        self.close(subject, torch.stack(answers), torch.stack(expected))
        self.close(subject, plain.result(), natural)
        assert not torch.equal(expected[0], expected[-1])
        assert subject.state() == before

    def test_steer_runs_in_a_pool_of_threads(self, subject, manifold):
        self.require_threads(subject)

        def outputs(waypoints):
            return self.steer(subject, manifold, waypoints=waypoints).outputs

        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(outputs, range(2, 6)))
        for waypoints, found in enumerate(together, 2):
            self.close(subject, found, outputs(waypoints))

    def test_a_thread_started_inside_a_block_is_steered_until_it_ends(self, subject, manifold):
        x, to = subject.inputs[0], manifold.values[2]
        with ThreadPoolExecutor(1) as older, ThreadPoolExecutor(1) as newer:
            natural = older.submit(subject.call, x).result()
            with ms.steering(subject.model, manifold, to=to):
                steered = newer.submit(subject.call, x).result()
                unrelated = older.submit(subject.call, x).result()
            with ms.steering(subject.model, manifold, to=to):
                subject.call(x)
                afterwards = newer.submit(subject.call, x).result()
        self.close(subject, steered, self.steered_call(subject, manifold, to))
        assert torch.equal(unrelated, natural) and torch.equal(afterwards, natural)

    def test_several_layers_are_written_in_one_pass(self, subject):
        first, *_, last = subject.sites
        both = ms.fit(subject.model, subject.concept, [last, first], rank=6, smoothing=0)
        assert both.layer == [first, last]
        run = self.steer(subject, both)
        assert run.engine == subject.engine
        lower, upper = (
            ms.fit(subject.model, subject.concept, x, rank=6, smoothing=0) for x in (first, last)
        )
        x, to = subject.inputs[0], both.values[2]
        with ms.steering(subject.model, lower, to=to):
            expected = subject.hooked(x, last, written(upper, to))
        self.close(subject, run.outputs[0, -1], expected)
        self.close(subject, self.steered_call(subject, both, to), expected)

    def test_our_own_calls_inside_a_block_treat_each_input_as_if_alone(self, subject, manifold):
        last, inputs = list(subject.sites)[-1], list(subject.inputs[:2])
        later, targets = ms.fit(subject.model, subject.concept, last, rank=2), manifold.values[:2]
        with ms.steering(subject.model, manifold, to=targets):
            run = self.steer(subject, later, inputs)
        for x, to, outputs in zip(inputs, targets, run.outputs, strict=True):
            with ms.steering(subject.model, manifold, to=to):
                expected = subject.hooked(x, last, written(later, later.values[2]))
            self.close(subject, outputs[-1], expected)
