"""What each model's shortcuts have passed and failed, so that a check is seldom paid twice."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from torch import nn

from manifold_steer.running import scope
from manifold_steer.running.adapter import Adapter, Extent

_MAX_RECORDS = 256  # for one model. Each new hook of the user's begins new ones.


@dataclass
class Record:
    """The checks of one way to replay, on one model, at some sites and with one readout."""

    passes: list[tuple[Extent, int]] = field(default_factory=list)  # with their waypoints
    failures: list[tuple[Extent, str]] = field(default_factory=list)  # with their reasons
    right_gradients: set[Hashable] = field(default_factory=set)  # the kinds of extent

    def has_passed(self, extent: Extent, waypoints: int) -> bool:
        """Whether a batch that was at least this hard has passed."""
        return any(old.covers(extent) and count >= waypoints for old, count in self.passes)

    def known_failure(self, extent: Extent) -> str | None:
        """The reason, if a batch that was no harder has failed."""
        return next((reason for old, reason in self.failures if extent.covers(old)), None)


_records: WeakKeyDictionary[nn.Module, dict[Hashable, Record]] = WeakKeyDictionary()


def record_of(adapter: Adapter, case: Hashable) -> Record:
    """The record of one case, which is kept for as long as the model lives."""
    if adapter.module is None:
        return Record()
    with scope.lock:
        records = _records.setdefault(adapter.module, {})
        if case not in records and len(records) >= _MAX_RECORDS:
            del records[next(iter(records))]
        return records.setdefault(case, Record())


def model_state(adapter: Adapter) -> Hashable:
    """What a user may change between calls that would void a record: hooks, dtypes, settings."""
    if adapter.module is None:
        return None
    users_hooks, placements = [], set()
    for module in adapter.module.modules():
        for key, hook in (*module._forward_hooks.items(), *module._forward_pre_hooks.items()):
            if not isinstance(hook, scope.Hook):
                users_hooks.append(key)
        for weight in module._parameters.values():
            if weight is not None:
                placements.add((weight.dtype, weight.device))
    facts = tuple(adapter.describe().items())
    return type(adapter), tuple(users_hooks), frozenset(placements), facts
