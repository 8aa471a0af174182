"""Reading and writing sites in a pass of our own, where we know what each slot holds."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache, partial

import torch
from einops import einsum
from torch import Tensor

from manifold_steer.geometry.precision import without_autocast
from manifold_steer.running.adapter import Item
from manifold_steer.running.edits import Edit, edit_tokens
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.site import Positions, Site
from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.prompts import selection


def writing(
    layers: Sequence[hooks.Place], intervention: Intervention, items: Sequence[Item], places: Tensor
) -> AbstractContextManager[None]:
    """Make an intervention's edits, at the modules whose outputs are the layers.

    The pass holds each input's slots once for each waypoint, in rows or side by side. `places`
    is `[input, slot]`: each slot's place in its text, where the answer follows the prompt.
    """

    def write(edit: Edit, chosen: Tensor, activations: Tensor) -> Tensor:
        tokens = activations.reshape(len(items), intervention.waypoints, places.shape[1], -1)
        return edit_tokens(tokens, edit, chosen[:, None]).reshape(activations.shape).contiguous()

    @cache
    def chosen(positions: Positions) -> Tensor:
        return selection(positions, items).mask(places)

    return hooks.together(
        [
            hooks.rewriting(layers[int(site.layer)], partial(write, edit, chosen(site.positions)))
            for site, edit in intervention
        ]
    )


class Recording:
    """Keeps each site's activations `[item, width]`, from a pass that holds the prompts.

    `rows` is `[item]`, the row that holds each prompt, and `slots` is `[item, token]`.
    """

    def __init__(
        self,
        layers: Sequence[hooks.Place],
        sites: Sequence[Site],
        items: Sequence[Item],
        rows: Tensor,
        slots: Tensor,
    ) -> None:
        self._layers, self._sites, self._items = layers, sites, items
        self._rows, self._slots = rows, slots
        self._selections = {x: selection(x, items) for x in {site.positions for site in sites}}
        self._seen: dict[Site, Tensor] = {}

    @property
    def activations(self) -> list[Tensor]:
        return [self._seen[site] for site in self._sites]

    def hooks(self, ids: Tensor, *, stop_when_done: bool = False) -> AbstractContextManager[None]:
        def keep(site: Site, activations: Tensor) -> None:
            if activations.shape[:-1] != ids.shape:
                raise ValueError(
                    f"Given {len(ids)} prompts of {ids.shape[1]} tokens, block {site.layer} gives "
                    f"the shape {list(activations.shape)}, which is not one vector for each token. "
                    "Steer this model as a plain module, by giving ms.wrap a readout function."
                )
            self._seen[site] = self._read(site, activations).detach()
            if stop_when_done and len(self._seen) == len(set(self._sites)):
                raise hooks.Stop

        return hooks.together(
            [hooks.rewriting(self._layers[int(x.layer)], partial(keep, x)) for x in self._sites]
        )

    def _read(self, site: Site, activations: Tensor) -> Tensor:
        def at(slots: Tensor) -> Tensor:
            rows = self._rows[:, None]
            return activations[rows.to(activations.device), slots.to(activations.device)]

        selected = self._selections[site.positions]
        if site.by_token:
            return at(self._slots)
        if not site.is_pooled:
            return at(self._slots.gather(1, selected.indices[:, :1]))[:, 0]
        places = torch.arange(self._slots.shape[1], device="cpu").expand_as(self._slots)
        bounds = [(min(item.start, item.size - 1), item.size) for item in self._items]
        starts, stops = torch.tensor(bounds, device="cpu").T
        counts = selected.mask(places) & (places >= starts[:, None]) & (places < stops[:, None])
        weights = (counts / counts.sum(dim=1, keepdim=True)).to(activations.device)
        with without_autocast(activations):
            pattern = "item token, item token width -> item width"
            return einsum(weights.float(), at(self._slots).float(), pattern)
