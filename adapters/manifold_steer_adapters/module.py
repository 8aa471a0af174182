"""Any `nn.Module` with a list of blocks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from manifold_steer.running.adapter import Adapter, Captured, Item, Prepare, Replay
from manifold_steer.running.batches import in_batches
from manifold_steer.running.check import ShortcutFailed
from manifold_steer.running.edits import Edit, edit_tokens
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs, Readout
from manifold_steer.running.site import Layer, Positions, Selection, Site
from manifold_steer_adapters import hooks
from manifold_steer_adapters.stacking import by_shape, in_input_order, repeated, stacked

Context = AbstractContextManager[None]
Run = Callable[[Intervention], Outputs]

Choose = Callable[[Site, int], Tensor]
"""From a site and a pass's number of tokens, to the site's tokens `[input or 1, token]`."""


class Module(Adapter):
    """Inputs are tensors, and those of one shape are stacked into a batch.

    The usual site is a block's whole output, flattened. A position picks along its second axis. A
    subclass overrides `call` to run a model that is not simply called on its batch.

    Args:
        module: the model.
        blocks: the modules whose outputs are its layers, in the order in which they run.
        readout: what to read from its output. By default the output itself.
        tokenizer: to take text as input.
    """

    named_layers: tuple[str, ...] = ("embed",)
    feature_positions: Positions = ("all",)

    def __init__(
        self,
        module: nn.Module,
        blocks: Sequence[nn.Module],
        readout: Readout | None = None,
        tokenizer: Any = None,
    ) -> None:
        super().__init__(module, type(module).__name__, len(blocks))
        self.model = module
        self.blocks = blocks
        self.users_readout = readout
        self.tokenizer = tokenizer

    def call(self, batch: Any, readout: Readout) -> Outputs:
        """Run the model on a batch `[row, ...]`, and read its output."""
        return readout.outputs(self.model(self.placed(batch)), len(batch))

    def call_repeated(self, items: Sequence[Item], times: int, readout: Readout) -> Outputs:
        """As `call`, with a row for each waypoint of each item: `[input, waypoint, ...]`."""
        outputs = self.call(repeated(self.batch_of(items), times), readout)
        return by_waypoint(outputs, len(items))

    def groups(self, items: Sequence[Item]) -> list[list[int]]:
        """The items' indices, in groups that can share a batch."""
        return by_shape([item.data for item in items])

    def batch_of(self, items: Sequence[Item]) -> Any:
        """One such group, as `call` takes it."""
        return stacked(items)

    def chosen(self, items: Sequence[Item], site: Site, length: int) -> Tensor:
        """Which of the tokens of a pass over these items a site holds: `[input or 1, token]`."""
        return by_index(site, length)

    def placed(self, x: Tensor) -> Tensor:
        """On the model's device, and in its dtype unless these are whole numbers."""
        weights = (w for w in self.model.parameters() if w.is_floating_point() and not w.is_meta)
        like = next(weights, x)
        return x.to(like) if x.is_floating_point() else x.to(like.device)

    def pool(self, activations: Tensor, batch: Any) -> Tensor:
        """The mean `[row, width]` over all the tokens of activations `[row, ..., width]`."""
        return rearrange(activations, "row ... width -> row (...) width").float().mean(dim=1)

    def readout(self, answers: Sequence[str], about: Mapping[str, Any]) -> Readout:
        return self.users_readout or Readout()

    def cost(self, item: Item, readout: Readout | None) -> int:
        return 2**18 + 2**11 * item.size

    def extra_rounding(self) -> Context:
        return hooks.jittered(self.blocks)

    def encode(self, inputs: Sequence[Any], positions: Positions) -> list[Item]:
        self.check_positions(positions)
        return [self.item_of(given, index) for index, given in enumerate(inputs)]

    def item_of(self, given: Any, index: int) -> Item:
        """One input, checked and prepared."""
        if isinstance(given, str):
            if self.tokenizer is None:
                raise ValueError(f"{self.name} takes tensors. For text, pass ms.wrap a tokenizer.")
            given = self.tokenizer.encode(given)
        data = given if isinstance(given, Tensor) else torch.tensor(np.asarray(given))
        if not data.numel():
            raise ValueError(f"Input {index} is empty.")
        return Item(data.detach(), data.numel())

    def check_positions(self, positions: Positions) -> None:
        for position in positions:
            if isinstance(position, str) and position != "all":
                raise ValueError(
                    f'A position in {self.name} is an index or "all". {position!r} is for a '
                    "language model."
                )

    def capture(
        self,
        items: Sequence[Item],
        sites: Sequence[Site],
        readout: Readout | None,
        intervention: Intervention,
    ) -> Iterator[Captured]:
        def work(group: list[int], part: slice) -> Captured:
            rows = group[part]
            alike = [items[row] for row in rows]
            batch, seen = self.batch_of(alike), dict[Site, Tensor]()

            def keep(site: Site, activations: Tensor) -> None:
                seen[site] = activations.clone()
                if readout is None and len(seen) == len(set(sites)):
                    raise hooks.Stop

            contexts = [self.writing(site, x, alike) for site, x in intervention.part(rows)]
            contexts += [self.reading(site, alike, partial(keep, site)) for site in sites]
            outputs = {}
            with hooks.evaluating(self.model), hooks.together(contexts), suppress(hooks.Stop):
                outputs = self.call(batch, readout or self.readout((), {}))
            for site in sites:
                if site not in seen:
                    raise ValueError(f"Layer {site.layer} of {self.name} never ran.")
            return Captured(rows, [seen[site] for site in sites], outputs)

        for group in self.groups(items):
            cost = self.cost(items[group[0]], readout)
            for _, captured in in_batches(self, len(group), partial(work, group), cost=cost):
                yield captured

    def run(self, items: Sequence[Item], intervention: Intervention, readout: Readout) -> Outputs:
        groups = self.groups(items)
        outputs = [
            self._run_alike([items[row] for row in rows], intervention.part(rows), readout)
            for rows in groups
        ]
        return in_input_order(groups, outputs)

    def _run_alike(
        self, items: Sequence[Item], intervention: Intervention, readout: Readout
    ) -> Outputs:
        """`run`, for items of one shape."""
        writes = [self.writing(site, edit, items) for site, edit in intervention]
        with hooks.evaluating(self.model), hooks.together(writes):
            return self.call_repeated(items, intervention.waypoints, readout)

    def replays(self) -> Mapping[str, Prepare]:
        return {"skipping": self._replay}

    def _replay(self, items: Sequence[Item], sites: Sequence[Site], readout: Readout) -> Replay:
        groups = self.groups(items)
        runs = [self.replay_alike([items[row] for row in rows], sites, readout) for rows in groups]

        def run(intervention: Intervention) -> Outputs:
            outputs = [own(intervention.part(rows)) for own, rows in zip(runs, groups, strict=True)]
            return in_input_order(groups, outputs)

        return Replay(run, self.cost(items[0], readout))

    def replay_alike(self, items: Sequence[Item], sites: Sequence[Site], readout: Readout) -> Run:
        """The blocks up to the first site run once. After that they repeat what they returned."""
        first = min((site.layer for site in sites), key=self.layers.index)
        below = [] if isinstance(first, str) else self.blocks[: first + 1]
        returned: list[Any] = []

        def record(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            output = forward(*args, **kwargs)
            returned.append(tree_map_only(Tensor, torch.clone, output))
            if len(returned) == len(below):
                raise hooks.Stop
            return output

        if below:
            recorders = [hooks.wrapping(block, "forward", record) for block in below]
            with hooks.evaluating(self.model), hooks.together(recorders), suppress(hooks.Stop):
                self.call(self.batch_of(items), readout)
        if len(returned) != len(below):
            raise ShortcutFailed("some of the blocks below the site did not run")

        def run(intervention: Intervention) -> Outputs:
            def repeat(x: Tensor) -> Tensor:
                has_rows = x.shape[:1] == (len(items),)
                return x.repeat_interleave(intervention.waypoints, dim=0) if has_rows else x

            skips = [
                skipping_once(block, partial(tree_map_only, Tensor, repeat, output))
                for block, output in zip(below, returned, strict=True)
            ]
            with hooks.together(skips):
                return self._run_alike(items, intervention, readout)

        return run

    def intervene(self, intervention: Intervention) -> Context:
        contexts = [hooks.uncompiled()]
        for site, edit in intervention:
            self.check_positions(site.positions)
            contexts.append(self.at(site.layer, partial(written, site=site, edit=edit)))
        return hooks.together(contexts)

    def at(self, layer: Layer, function: hooks.Rewrite) -> Context:
        """Show a layer's activation to a function, which may return another."""
        if layer != "embed":
            return hooks.rewriting(self.blocks[int(layer)], function)

        def entering(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if args:
                new = function(args[0])
                return None if new is None else ((new, *args[1:]), kwargs)
            name = next(name for name, x in kwargs.items() if isinstance(x, Tensor))
            new = function(kwargs[name])
            return None if new is None else (args, kwargs | {name: new})

        return hooks.before(self.blocks[0], entering)

    def once(self, layer: Layer, function: hooks.Rewrite) -> Context:
        """As `at`, but only the first time that the layer is reached."""
        pending = [function]
        return self.at(layer, lambda activations: pending.pop()(activations) if pending else None)

    def writing(self, site: Site, edit: Edit, items: Sequence[Item]) -> Context:
        """Make an edit in one of our own passes over these items."""
        choose = partial(self.chosen, items)
        write = partial(written, site=site, edit=edit, inputs=len(items), choose=choose)
        return self.once(site.layer, write)

    def reading(self, site: Site, items: Sequence[Item], keep: Callable[[Tensor], None]) -> Context:
        """Pass a site's activations `[input, width]` to `keep`, in one of our own passes."""

        def read(activations: Tensor) -> None:
            if site.by_token:
                keep(_as_tokens(activations, site))
                return
            if "all" in site.positions:
                keep(self.pool(activations, self.batch_of(items)))
                return
            tokens = _as_tokens(activations, site)
            chosen = self.chosen(items, site, tokens.shape[1]).expand(len(tokens), -1)
            own = [row[is_chosen] for row, is_chosen in zip(tokens, chosen, strict=True)]
            keep(torch.stack([x.float().mean(dim=0) if site.is_pooled else x[0] for x in own]))

        return self.once(site.layer, read)


def by_index(site: Site, length: int) -> Tensor:
    """A site's tokens `[1, token]`, where no row is padded and no position is a word."""
    return Selection.of(site.positions, [length]).mask(torch.arange(length, device="cpu")[None])


def written(
    activations: Tensor,
    site: Site,
    edit: Edit,
    inputs: int | None = None,
    choose: Choose = by_index,
) -> Tensor:
    """Activations `[row, ...]` after an edit. Each input has a row for each waypoint."""
    tokens = _as_tokens(activations, site)
    chosen = choose(site, tokens.shape[1])
    pattern = "(input waypoint) token width -> input waypoint token width"
    tokens = rearrange(tokens, pattern, input=inputs or len(activations))
    return edit_tokens(tokens, edit, chosen[:, None]).reshape(activations.shape).contiguous()


def by_waypoint(outputs: Outputs, inputs: int) -> Outputs:
    """Outputs `[row, ...]` as `[input, waypoint, ...]`."""
    pattern = "(input waypoint) ... -> input waypoint ..."
    return {name: rearrange(x, pattern, input=inputs) for name, x in outputs.items()}


def skipping_once(module: nn.Module, output: Callable[[], Any]) -> Context:
    """Answer a module's first call without running it. A later one has new inputs, and runs."""
    pending = [output]

    def forward(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return pending.pop()() if pending else original(*args, **kwargs)

    return hooks.wrapping(module, "forward", forward)


def _as_tokens(activations: Tensor, site: Site) -> Tensor:
    """Activations `[row, ...]` as `[row, token, width]`. The usual site is one wide token."""
    if not site.positions:
        return rearrange(activations, "row ... -> row 1 (...)")
    if "all" in site.positions:
        return rearrange(activations, "row ... width -> row (...) width")
    if activations.ndim < 3:
        raise ValueError(f"An activation of shape {list(activations.shape)} has no positions.")
    return rearrange(activations, "row token ... -> row token (...)")
