"""A way to replay, which is checked on any batch that is harder than those it has passed."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

from manifold_steer.running import check, records, widening
from manifold_steer.running.adapter import Adapter, Item, Prepare, Replay
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs, Readout
from manifold_steer.running.site import Site


class Way:
    """One of an adapter's ways to replay, at some sites and with one readout."""

    def __init__(
        self,
        name: str,
        prepare: Prepare,
        adapter: Adapter,
        sites: Sequence[Site],
        readout: Readout,
        model_state: Hashable,
    ) -> None:
        self.name = name
        self._prepare = prepare
        self._adapter, self._sites, self._readout = adapter, sites, readout
        case = (model_state, name, tuple(sites), type(readout).__name__, tuple(readout.labels))
        self._record = records.record_of(adapter, case)

    def prepare(self, items: Sequence[Item]) -> Replay:
        """Make a batch ready, or raise `ShortcutFailed`."""
        if self._record.failures:
            extent = self._adapter.extent(items, self._sites)
            if reason := self._record.known_failure(extent):
                raise check.ShortcutFailed(reason)
        with check.attempt():
            return self._prepare(items, self._sites, self._readout)

    def record_failure(self, items: Sequence[Item], reason: str) -> None:
        """Spare later calls the attempt, on this batch and on any harder one."""
        extent = self._adapter.extent(items, self._sites)
        if not self._record.known_failure(extent):
            self._record.failures.append((extent, reason))

    def verify(
        self, items: Sequence[Item], replay: Replay, intervention: Intervention, outputs: Outputs
    ) -> None:
        """Raise `ShortcutFailed` unless the outputs that a replay gave can be believed."""
        record, extent = self._record, self._adapter.extent(items, self._sites)
        # Waypoints in rows of their own cannot disturb each other, so two stand for any number.
        shares_rows = replay.max_waypoints is not None
        count = intervention.waypoints if shares_rows else min(intervention.waypoints, 2)
        has_passed = record.has_passed(extent, count)
        has_gradients = outputs["behavior"].requires_grad
        checks_gradients = has_gradients and extent.kind not in record.right_gradients
        if has_passed and not checks_gradients:
            return

        rows = check.hardest_rows(items)
        waypoints = list(range(intervention.waypoints))[-count:]
        trial = check.Trial(
            adapter=self._adapter,
            prepare=self._prepare,
            sites=self._sites,
            readout=self._readout.with_costly_measures(False),
            items=[items[row] for row in rows],
            intervention=intervention.part(rows, waypoints),
        )
        if not has_passed and not self._passes_longer(trial):
            given = {name: x[rows][:, waypoints].detach() for name, x in outputs.items()}
            check.verify_replay(trial, given)
            record.passes.append((extent, count))
        if checks_gradients:
            check.verify_gradients(trial)
            record.right_gradients.add(extent.kind)

    def _passes_longer(self, trial: check.Trial) -> bool:
        """A caller who has outgrown one pass will outgrow more, so try about twice the length."""
        items, count = trial.items, trial.intervention.waypoints
        extent = self._adapter.extent(items, self._sites)
        if not any(old.kind == extent.kind and n >= count for old, n in self._record.passes):
            return False
        # The longer inputs keep the common factor of the paddings. See `hardest_rows`.
        factor = math.gcd(*(items[0].size - item.size for item in items))
        step = max(factor, 1)
        longer = self._adapter.lengthened(items[0], math.ceil(items[0].size / step) * step)
        if longer is None:
            return False
        rows = [0, *range(len(items))] if factor else [0] * len(items)
        trial = replace(
            trial,
            items=[longer, *items] if factor else [longer] * len(items),
            intervention=trial.intervention.part(rows),
            tries_first_waypoint=False,  # It has passed, and length does not bear on it.
        )
        wider = self._adapter.extent(trial.items, self._sites)
        if not wider.covers(extent) or self._record.known_failure(wider):
            return False
        try:
            check.verify_replay(trial)
        except check.ShortcutFailed as failure:
            self._record.failures.append((wider, str(failure)))
            return False
        self._record.passes.append((wider, count))
        return True


def ways_of(adapter: Adapter, sites: Sequence[Site], readout: Readout) -> list[Way]:
    """The adapter's ways to replay, best first."""
    replays = adapter.replays()
    state = (records.model_state(adapter), *widening.autocast_devices()) if replays else None
    return [Way(name, x, adapter, sites, readout, state) for name, x in replays.items()]
