"""Running edits on inputs: in batches, each distinct point once, on replay where that is exact."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.progress import progress
from manifold_steer.running import check, processes
from manifold_steer.running.adapter import Adapter, Item, Layer, Outputs, Readout, Replay
from manifold_steer.running.edits import Edit

Piece = tuple[list[int], slice, Outputs]  # the inputs, the waypoints, and [input, k, ...]

_KEPT = 256  # up to this many inputs stay ready between calls; more would grow without bound


def capture(
    adapter: Adapter, items: Sequence[Item], layers: Sequence[Layer], readout: Readout | None = None
) -> tuple[list[Tensor], Outputs]:
    """Each layer's activations `[input, width]` and the natural outputs, whole and in order."""
    indices, activations, outputs = zip(*adapter.capture(items, layers, readout), strict=True)
    order = torch.tensor([i for batch in indices for i in batch]).argsort()

    def joined(parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([part.cpu() for part in parts])[order]

    by_layer = [joined(parts) for parts in zip(*activations, strict=True)]
    return by_layer, {key: joined([batch[key] for batch in outputs]) for key in outputs[0]}


class Sweeper:
    """Some inputs at one site. `steer`, `compare`, `scan`, pullback and `tune` all run on this."""

    def __init__(
        self, adapter: Adapter, items: Sequence[Item], layer: Layer, readout: Readout
    ) -> None:
        self.adapter, self.items, self.layer, self.readout = adapter, items, layer, readout
        self.engine = "replay"  # or "hook", once replay has proved absent or wrong
        self._order = sorted(range(len(items)), key=lambda i: -items[i].size)
        self._kept: list[tuple[list[int], Replay]] = []
        self._state = check.state(adapter)

    @cached_property
    def activations(self) -> Tensor:
        """The unsteered activations `[input, width]`."""
        parts = [replay.activations.cpu() for _, replay in self._replays()]
        return torch.cat(parts)[torch.tensor(self._order).argsort()]

    def __call__(self, edits: Sequence[Edit], drop: Sequence[str] = ()) -> list[Outputs]:
        """Each edit's outputs `[input, k, ...]` on the CPU, less the keys in `drop`."""
        distinct, copies = zip(*map(_distinct, edits), strict=True)
        share = processes.Share([item.data for item in self.items], [e.points for e in distinct])
        mine = [edit.part(slice(None), share.of(len(edit))) for edit in distinct]
        with torch.no_grad():
            parts = share.gather(self.run(mine, drop))
        results = []
        for *by_process, copy in zip(*parts, copies, strict=True):
            filled = [part for part in by_process if part]
            results.append({k: torch.cat([p[k] for p in filled], 1)[:, copy] for k in filled[0]})
        return results

    def run(self, edits: Sequence[Edit], drop: Sequence[str]) -> list[Outputs]:
        """As a call, for edits with no repeats. A remote sweeper overrides this."""
        results: list[Outputs] = [{} for _ in edits]
        total = len(self.items) * sum(map(len, edits))
        with progress(total, "steering") as bar:
            for which, (rows, columns, outputs) in self._pieces(edits):
                for key, x in outputs.items():
                    if key in drop:
                        continue
                    if key not in results[which]:
                        size = total * x[0, 0].numel() * x.element_size()
                        limits.count("The result's size in bytes", size, 0, limits.RESULT_BYTES)
                        shape = (len(self.items), len(edits[which]), *x.shape[2:])
                        results[which][key] = torch.empty(shape, dtype=x.dtype)
                    results[which][key][rows, columns] = x.cpu()
                bar.update(len(rows) * (columns.stop - columns.start))
        return results

    def descend(self, edit: Edit, loss: Callable[[Piece], Tensor]) -> tuple[float, Tensor]:
        """The sum of a loss over all pieces, and its gradient at the edit's points.

        Each piece's graph is freed before the next, and no parameter of the model gets a gradient.
        """
        self.require_gradients()
        with torch.enable_grad():
            points = edit.points.detach().requires_grad_()
            total, gradient = 0.0, torch.zeros_like(points)
            for _, piece in self._pieces([replace(edit, points=points)]):
                value = loss(piece)
                if not value.requires_grad:
                    raise RuntimeError(f"No gradient reaches layer {self.layer} from the readout.")
                gradient += torch.autograd.grad(value, points)[0]
                total += float(value.detach())
        return total, gradient

    def require_gradients(self) -> None:
        if not self.adapter.gradients or torch.is_inference_mode_enabled():
            raise RuntimeError(
                f"pullback and tune need gradients, and {self.adapter.name} gives none here. "
                "Run the model locally, and outside torch.inference_mode."
            )

    def _pieces(self, edits: Sequence[Edit]) -> Iterator[tuple[int, Piece]]:
        for rows, replay in self._replays():
            for which, edit in enumerate(edits):

                def work(
                    ks: slice, rows: list[int] = rows, r: Replay = replay, e: Edit = edit
                ) -> Outputs:
                    return self._outputs(rows, r, e.part(rows, ks)(r.activations))

                def cost(_: int, each: int = len(rows) * replay.cost) -> int:
                    return each

                for ks, outputs in self.adapter.batches(len(edit), cost, work, replay.most):
                    yield which, (rows, ks, outputs)

    def _outputs(self, rows: list[int], replay: Replay, replacements: Tensor) -> Outputs:
        items = [self.items[row] for row in rows]
        if self.engine == "replay":
            shapes = tuple((item.size, item.position) for item in (items[0], items[-1]))
            key = (self._state, self.layer, self.readout.answers, shapes)
            passed = check.remembered(self.adapter)
            if passed.get(key, 0) >= replacements.shape[1]:
                return replay.run(replacements)
            outputs = check.attempt(lambda: replay.run(replacements))
            if outputs and check.agrees(
                self.adapter, items, self.layer, self.readout, replacements, outputs
            ):
                passed[key] = replacements.shape[1]
                return outputs
            self.engine = "hook"
        return _hooked(self.adapter, items, self.layer, self.readout, replacements)

    def _replays(self) -> Iterator[tuple[list[int], Replay]]:
        if self._kept:
            yield from self._kept
            return
        kept, order = [], self._order
        for run, replay in self.adapter.batches(
            len(order),
            lambda i: self.adapter.cost(self.items[order[i]], self.readout),
            lambda run: self._prepare([self.items[i] for i in order[run]]),
        ):
            if len(order) <= _KEPT:
                kept.append((order[run], replay))
            yield order[run], replay
        self._kept = kept

    @torch.no_grad()
    def _prepare(self, items: Sequence[Item]) -> Replay:
        if self.engine == "replay":
            if replay := check.attempt(
                lambda: self.adapter.replay(items, self.layer, self.readout)
            ):
                return replay
            self.engine = "hook"
        (activations,), _ = capture(self.adapter, items, [self.layer])
        cost = self.adapter.cost(items[0], self.readout)
        return Replay(
            activations, partial(_hooked, self.adapter, items, self.layer, self.readout), cost
        )


def _hooked(
    adapter: Adapter, items: Sequence[Item], layer: Layer, readout: Readout, replacements: Tensor
) -> Outputs:
    each = len(items) * adapter.cost(items[0], readout)
    runs = adapter.batches(
        replacements.shape[1],
        lambda _: each,
        lambda ks: adapter.hook(items, layer, readout, replacements[:, ks]),
    )
    parts = [outputs for _, outputs in runs]
    return {key: torch.cat([part[key] for part in parts], dim=1) for key in parts[0]}


def _distinct(edit: Edit) -> tuple[Edit, Tensor]:
    """An edit with each repeated point once, and where each of the waypoints went."""
    # Two routes to one point differ in float64's last digits, which the model never sees.
    keys = edit.points.float().transpose(0, 1).flatten(1)
    _, copies = keys.unique(dim=0, return_inverse=True)
    first = torch.full((int(copies.max()) + 1,), len(edit))
    return edit.part(
        slice(None), first.scatter_reduce(0, copies, torch.arange(len(edit)), "amin")
    ), copies
