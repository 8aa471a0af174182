"""Which model a manifold belongs to, and the refusal to use it on another."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from manifold_steer.running import scope
from manifold_steer.running.adapter import Adapter, Item
from manifold_steer.running.capturing import capture
from manifold_steer.running.fingerprint import fingerprint
from manifold_steer.running.site import Positions, Site

_REMEDY = "Fit it again on this model, or use `manifold.unchecked()` if you mean it."

# Half precision moves an activation by a few hundredths of the examples' spread and of its norm.
_SPREAD_SHARE = 0.15
_NORM_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Provenance:
    """The adapter's description of the model, and one example with its activation.

    Names are unreliable, since one model goes by several and a fine-tune may keep its base's. So
    the test is whether the model reproduces that activation.
    """

    facts: dict[str, str]
    text: str | None  # the example as it was typed, if it was text
    example: Item
    site: Site
    activation: Tensor  # [width]
    spread: float  # the examples' root mean square distance from their mean


# For each model, the state in which it last reproduced each manifold's example.
_verified: WeakKeyDictionary[nn.Module, WeakKeyDictionary[Provenance, Hashable]]
_verified = WeakKeyDictionary()


def verify(provenance: Provenance, adapter: Adapter) -> None:
    """Raise unless this model's activations mean what the fitted model's did."""
    then, now = provenance.facts, adapter.describe()
    if "weights" in then and "weights" in now and then["weights"] != now["weights"]:
        raise ValueError(
            f"The manifold was fitted on {then['model']} with {then['weights']} weights, and "
            f"this is {now['model']} with {now['weights']} weights. {_REMEDY}"
        )
    if adapter.module is None:  # a look at a remote model would cost a place in its queue
        is_same = _short_name(then["model"]) == _short_name(now["model"])
    else:
        is_same = _is_fitted_model(provenance, adapter, adapter.module)
    if not is_same:
        raise ValueError(
            f"The manifold was fitted on another model ({then['model']}): this one "
            f"({now['model']}) has different activations at layer {provenance.site.layer}. "
            f"{_REMEDY}"
        )


def verify_tokens(provenance: Provenance, adapter: Adapter, positions: Positions) -> None:
    """Raise unless this model turns text into the tokens that the fitted one did."""
    if provenance.text is None:
        return
    marks = tuple(position for position in positions if position == "marked")
    now = list(adapter.encode([provenance.text], marks)[0].data)
    then = list(provenance.example.data)
    if now != then:
        raise ValueError(
            f"This model tokenises {provenance.text!r} as {now} (start token: "
            f"{adapter.describe().get('start token')}), but the manifold was fitted on {then} "
            f"(start token: {provenance.facts.get('start token')}). Pass token ids. Or: {_REMEDY}"
        )


def remember(provenance: Provenance, adapter: Adapter) -> None:
    """Note that this model, as it is now, is the fitted one."""
    if adapter.module is not None:
        _verified.setdefault(adapter.module, WeakKeyDictionary())[provenance] = _state(adapter)


def _is_fitted_model(provenance: Provenance, adapter: Adapter, module: nn.Module) -> bool:
    """The example runs again only if the model has changed since it last did."""
    states, state = _verified.setdefault(module, WeakKeyDictionary()), _state(adapter)
    if states.get(provenance) != state:
        if not _reproduces(provenance, adapter):
            return False
        states[provenance] = state
    return True


def _state(adapter: Adapter) -> Hashable:
    """The weights, and settings such as which LoRA is switched on."""
    weights = None if adapter.module is None else fingerprint(adapter.module)
    return weights, tuple(adapter.describe().items())


def _reproduces(provenance: Provenance, adapter: Adapter) -> bool:
    try:
        (item,) = adapter.encode([provenance.example.data], ())
    except ValueError:
        return False
    item = replace(provenance.example, data=item.data)
    with scope.fresh():  # a steering block round the call does not make it another model
        (activations,), _ = capture(adapter, [item], [provenance.site])
    found, expected = activations[0].float(), provenance.activation
    allowed = _SPREAD_SHARE * provenance.spread + _NORM_SHARE * expected.norm()
    return found.shape == expected.shape and bool(torch.dist(found, expected) <= allowed)


def _short_name(name: str) -> str:
    return name.rstrip("/").split("/")[-1].lower()
