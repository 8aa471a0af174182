"""Running interventions on inputs: in batches, each distinct waypoint once, on replay if exact."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self, TypeVar

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.progress import progress
from manifold_steer.running import check, scope
from manifold_steer.running.adapter import Adapter, Item, Replay
from manifold_steer.running.batches import in_batches, is_out_of_memory
from manifold_steer.running.capturing import capture
from manifold_steer.running.intervention import Intervention, surrounding
from manifold_steer.running.processes import Share
from manifold_steer.running.readout import Outputs, Readout, joined
from manifold_steer.running.site import Site
from manifold_steer.running.ways import Way, ways_of

T = TypeVar("T")
Engine = Literal["replay", "hook"]

_MAX_KEPT = 256  # up to this many inputs stay ready between calls, which bounds the memory


@dataclass(frozen=True)
class Piece:
    """The outputs of some of the inputs, at some of one intervention's waypoints."""

    intervention: int  # its index
    rows: list[int]
    waypoints: slice
    outputs: Outputs  # [input, waypoint, ...]


@dataclass
class _Batch:
    rows: list[int]
    items: list[Item]
    replay: Replay | None = None
    way: Way | None = None  # that `replay` was prepared for
    halves: list[Self] = field(default_factory=list)  # these run in its place, if it is too large

    def split(self: Self) -> None:
        middle = len(self.rows) // 2
        self.replay = None
        self.halves = [
            replace(self, rows=self.rows[part], items=self.items[part], way=None, halves=[])
            for part in (slice(middle), slice(middle, None))
        ]


class Runner:
    """Some inputs, ready to be written at some sites. Every call that steers runs on this.

    It tries the adapter's ways to replay in turn, and falls back to the plain hook.
    """

    def __init__(
        self, adapter: Adapter, items: Sequence[Item], sites: Sequence[Site], readout: Readout
    ) -> None:
        self.adapter = adapter
        self.items = items
        self.sites = tuple(sites)
        self.readout = readout
        self._outer = surrounding(adapter.module, len(items))
        self._ways = [] if self._outer else ways_of(adapter, self.sites, readout)
        self._failures: dict[str, list[str]] = {}  # the ways that failed for each reason
        self._unrecorded: list[tuple[Way, list[Item], str]] = []
        self._kept: list[_Batch] = []

    @staticmethod
    def of(
        adapter: Adapter, items: Sequence[Item], sites: Sequence[Site], readout: Readout
    ) -> "Runner":
        """The kind of runner that this adapter needs."""
        return (adapter.runner_class or Runner)(adapter, items, sites, readout)

    def part(self, rows: slice) -> Self:
        """A runner of some of the inputs. A way to replay that fails there is given up here too."""
        part = copy.copy(self)
        part.items, part._outer, part._kept = self.items[rows], self._outer.part(rows), []
        vars(part).pop("activations", None)
        return part

    @property
    def engine(self) -> Engine:
        return "replay" if self._ways else "hook"

    @property
    def hook_reason(self) -> str:
        """Why the plain hook runs; empty if it does not."""
        if self._ways:
            return ""
        if self._outer:
            return "the call is inside ms.steering"
        reasons = [
            f"{', '.join(ways)} replay failed ({why})" for why, ways in self._failures.items()
        ]
        return "; ".join(reasons) or "this kind of model has no replay"

    @property
    def way(self) -> str:
        """The name of the way to replay that runs; empty if the hook does."""
        return self._ways[0].name if self._ways else ""

    @cached_property
    def activations(self) -> Tensor:
        """The unsteered activations `[input, width]`, with the sites side by side."""
        needs_answers = any(site.answer_token for site in self.sites)
        readout = self.readout.with_costly_measures(False) if needs_answers else None
        by_site, _ = capture(self.adapter, self.items, self.sites, readout)
        return torch.cat(by_site, dim=1)

    @torch.no_grad()
    def run(self, interventions: Sequence[Intervention], drop: Sequence[str] = ()) -> list[Outputs]:
        """Each intervention's outputs `[input, waypoint, ...]` on the CPU, but those in `drop`."""
        distinct, new_indices = zip(*(x.without_repeats() for x in interventions), strict=True)
        points = [edit.points for intervention in distinct for edit in intervention.edits]
        share = Share(self.adapter, [item.data for item in self.items], self.sites, points)
        mine = {}
        for index, intervention in enumerate(distinct):
            waypoints = share.of(intervention.waypoints)
            if waypoints.stop > waypoints.start:
                mine[index] = intervention.part(waypoints=waypoints)
        outputs = self.run_all(list(mine.values()), drop)
        by_process = share.gather(dict(zip(mine, outputs, strict=True)))

        results = []
        for index, waypoints in enumerate(new_indices):
            parts = [part.pop(index) for part in by_process if index in part]
            whole = parts[0] if len(parts) == 1 else joined(parts, dim=1)
            results.append({name: x[:, waypoints] for name, x in whole.items()})
        return results

    def run_all(self, interventions: Sequence[Intervention], drop: Sequence[str]) -> list[Outputs]:
        """As `run`, in this process alone and at every waypoint as it is given."""
        results: list[Outputs] = [{} for _ in interventions]
        total = len(self.items) * sum(x.waypoints for x in interventions)

        def store(piece: Piece) -> int:
            result = results[piece.intervention]
            for name, x in piece.outputs.items():
                if name in drop:
                    continue
                if name not in result:
                    size = total * x[0, 0].numel() * x.element_size()
                    limits.result_size(size)
                    waypoints = interventions[piece.intervention].waypoints
                    shape = (len(self.items), waypoints, *x.shape[2:])
                    result[name] = torch.empty(shape, dtype=x.dtype, device="cpu")
                result[name][piece.rows, piece.waypoints] = x.cpu()
            return len(piece.rows) * (piece.waypoints.stop - piece.waypoints.start)

        with progress(total, "steering") as bar:
            for stored in self._for_each_piece(interventions, store):
                bar.update(stored)
        return results

    @torch.enable_grad()
    def total_loss(self, intervention: Intervention, loss: Callable[[Piece], Tensor]) -> Tensor:
        """The sum of a loss over all pieces, with a gradient at the intervention's waypoints.

        Each piece's graph is freed before the next, and no parameter of the model gets a gradient.
        """
        self.require_gradients()
        leaves = [edit.points.detach().requires_grad_() for edit in intervention.edits]
        detached = [
            (site, replace(edit, points=leaf))
            for (site, edit), leaf in zip(intervention, leaves, strict=True)
        ]

        def differentiate(piece: Piece) -> tuple[float, Sequence[Tensor]]:
            value = loss(piece)
            if not value.requires_grad:
                layer = self.sites[0].layer
                raise RuntimeError(f"No gradient reaches layer {layer} from the readout.")
            return float(value.detach()), torch.autograd.grad(value, leaves, materialize_grads=True)

        total = torch.zeros((), dtype=torch.float64)
        for value, gradients in self._for_each_piece([Intervention(detached)], differentiate):
            total = total + value
            for edit, gradient in zip(intervention.edits, gradients, strict=True):
                # This term is 0, and its gradient at the waypoints is the loss's.
                total = total + ((edit.points - edit.points.detach()) * gradient).sum()
        return total

    def require_gradients(self) -> None:
        if not self.adapter.gradients:
            raise RuntimeError(
                f"pullback and tune need gradients, and {self.adapter.name} gives none here. "
                "Run the model locally, with weights that are not quantised for inference alone."
            )

    def _for_each_piece(
        self, interventions: Sequence[Intervention], use: Callable[[Piece], T]
    ) -> Iterator[T]:
        """`use` runs with its piece, so that both are tried again if it runs out of memory."""
        for batch in self._batches():
            for index, intervention in enumerate(interventions):
                yield from self._run_batch(batch, index, intervention, use)

    def _run_batch(
        self,
        batch: _Batch,
        index: int,
        intervention: Intervention,
        use: Callable[[Piece], T],
        done: int = 0,
    ) -> Iterator[T]:
        """Run a batch at the waypoints after the first `done`."""

        def work(waypoints: slice) -> T:
            outputs = self._outputs(batch, intervention.part(batch.rows, waypoints))
            self._record_failures()
            return use(Piece(index, batch.rows, waypoints, outputs))

        while done < intervention.waypoints and not batch.halves:
            try:
                replay = self._prepare(batch).replay
                cost = replay.cost if replay else self.adapter.cost(batch.items[0], self.readout)
                for waypoints, result in in_batches(
                    self.adapter,
                    intervention.waypoints,
                    work,
                    cost=cost * len(batch.items),
                    max_size=replay.max_waypoints if replay else None,
                    start=done,
                ):
                    done = waypoints.stop
                    yield result
            except check.ShortcutFailed as failure:
                self._give_up_way(batch, failure)
            except (RuntimeError, MemoryError) as error:
                # Even one waypoint of all these inputs does not fit.
                if len(batch.rows) == 1 or not is_out_of_memory(error):
                    raise
                batch.split()
        for half in batch.halves:
            yield from self._run_batch(half, index, intervention, use, done)

    def _outputs(self, batch: _Batch, intervention: Intervention) -> Outputs:
        with scope.fresh():
            if batch.replay is None:
                outer = self._outer.part(batch.rows)
                return self.adapter.run(batch.items, outer + intervention, self.readout)
            with check.attempt():
                outputs = batch.replay.run(intervention)
            self._ways[0].verify(batch.items, batch.replay, intervention, outputs)
            return outputs

    def _batches(self) -> Iterator[_Batch]:
        """The inputs from longest to shortest, so that a batch has little padding."""
        if self._kept:
            yield from self._kept
            return
        rows = sorted(range(len(self.items)), key=lambda row: -self.items[row].size)
        items = [self.items[row] for row in rows]
        kept = []
        for _, batch in in_batches(
            self.adapter,
            len(rows),
            lambda part: self._prepare(_Batch(rows[part], items[part])),
            cost=lambda first: self.adapter.cost(items[first], self.readout),
        ):
            if len(rows) <= _MAX_KEPT:
                kept.append(batch)
            yield batch
        self._kept = kept

    @torch.no_grad()
    def _prepare(self, batch: _Batch) -> _Batch:
        """Make a batch ready for the best way that is left."""
        while batch.way is not (way := next(iter(self._ways), None)):
            batch.replay = None
            try:
                if way is not None:
                    with scope.fresh():
                        batch.replay = way.prepare(batch.items)
                batch.way = way
            except check.ShortcutFailed as failure:
                self._give_up_way(batch, failure)
        return batch

    def _give_up_way(self, batch: _Batch, failure: check.ShortcutFailed) -> None:
        way = self._ways.pop(0)
        self._failures.setdefault(str(failure), []).append(way.name)
        self._unrecorded.append((way, batch.items, str(failure)))

    def _record_failures(self) -> None:
        """Called once a batch has run, which shows that the ways were at fault and not the call."""
        while self._unrecorded:
            way, items, reason = self._unrecorded.pop()
            way.record_failure(items, reason)
