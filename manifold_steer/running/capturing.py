"""Reading activations and outputs from inputs that are not being moved along a path."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from manifold_steer.running import check, scope
from manifold_steer.running.adapter import Adapter, Captured, Inputs, Item
from manifold_steer.running.batches import in_batches
from manifold_steer.running.intervention import Intervention, surrounding
from manifold_steer.running.readout import Outputs, Readout, joined
from manifold_steer.running.site import Site


def encode(adapter: Adapter, inputs: Inputs, sites: Sequence[Site]) -> list[Item]:
    """Inputs made ready for these sites, and for those of any steering block round the call."""
    sites = [*sites, *surrounding(adapter.module).sites]
    positions = dict.fromkeys(position for site in sites for position in site.positions)
    return adapter.encode(adapter.split(inputs), tuple(positions))


def capture(
    adapter: Adapter,
    items: Sequence[Item],
    sites: Sequence[Site],
    readout: Readout | None = None,
    answers: Sequence[str] | None = None,
) -> tuple[list[Tensor], Outputs]:
    """Each site's activations `[input, width]` and the outputs, whole, in order and on the CPU."""
    rows: list[int] = []
    by_site: list[list[Tensor]] = [[] for _ in sites]
    outputs: list[Outputs] = []
    for batch in capture_batches(adapter, items, sites, readout, answers):
        rows += batch.rows
        for parts, activations in zip(by_site, batch.activations, strict=True):
            parts.append(activations.cpu())
        outputs.append({name: x.cpu() for name, x in batch.outputs.items()})
    in_order = torch.tensor(rows).argsort()
    return (
        [torch.cat(parts)[in_order] for parts in by_site],
        {name: x[in_order] for name, x in joined(outputs, dim=0).items()},
    )


def capture_batches(
    adapter: Adapter,
    items: Sequence[Item],
    sites: Sequence[Site],
    readout: Readout | None = None,
    answers: Sequence[str] | None = None,
) -> Iterator[Captured]:
    """As `capture`, batch by batch and in any order.

    A site among the answer's tokens is read after the input is continued with its entry of
    `answers`, or else with the answer that the model finds likeliest.
    """
    outer = surrounding(adapter.module, len(items))
    in_answer = [site for site in sites if _needs_answer(site, items[0])]
    in_prompt = [site for site in sites if site not in in_answer]
    positions = tuple(dict.fromkeys(site.positions[0] for site in in_answer))
    for batch in _checked_batches(adapter, items, in_prompt, readout, outer):
        by_site = dict(zip(in_prompt, batch.activations, strict=True))
        if in_answer:
            said = [answers[row] for row in batch.rows] if answers else _likeliest(batch, readout)
            continued = [
                adapter.continued(items[row], answer, positions)
                for row, answer in zip(batch.rows, said, strict=True)
            ]
            with scope.fresh():
                later, _ = capture(adapter, continued, in_answer)
            by_site.update(zip(in_answer, later, strict=True))
        yield replace(batch, activations=[by_site[site] for site in sites])


def _needs_answer(site: Site, item: Item) -> bool:
    return bool(site.answer_token) and site.positions[0] not in item.words


def _likeliest(batch: Captured, readout: Readout | None) -> list[str]:
    if readout is None or readout.gives != "answers":
        raise ValueError('A position such as "+1" is in an answer, and here there is none.')
    probabilities = batch.outputs["behavior"][:, : len(readout.labels)]
    return [readout.labels[column] for column in probabilities.argmax(dim=1).tolist()]


def _checked_batches(
    adapter: Adapter,
    items: Sequence[Item],
    sites: Sequence[Site],
    readout: Readout | None,
    outer: Intervention,
) -> Iterator[Captured]:
    """The adapter's own batches, for as long as any shortcut that it takes proves right."""
    remaining = set(range(len(items)))
    batches = adapter.capture(items, sites, readout, outer)
    is_checked = False
    try:
        while remaining:
            with scope.fresh(), torch.no_grad():
                batch = next(batches)
                if readout and batch.took_shortcut and not is_checked:
                    check.verify_capture(adapter, items, sites, readout, outer, batch)
                    is_checked = True
            remaining.difference_update(batch.rows)
            yield batch
    except check.ShortcutFailed:
        if readout is None:
            raise
        yield from _plain_batches(adapter, items, sorted(remaining), sites, readout, outer)


def _plain_batches(
    adapter: Adapter,
    items: Sequence[Item],
    rows: list[int],
    sites: Sequence[Site],
    readout: Readout,
    outer: Intervention,
) -> Iterator[Captured]:
    """Activations from a pass with no readout, and outputs from the plain hook."""
    chosen = [items[row] for row in rows]
    for batch in _checked_batches(adapter, chosen, sites, None, outer.part(rows)):
        own_rows = [rows[index] for index in batch.rows]
        outputs = _plain_outputs(adapter, items, own_rows, readout, outer)
        yield Captured(own_rows, batch.activations, outputs)


def _plain_outputs(
    adapter: Adapter, items: Sequence[Item], rows: list[int], readout: Readout, outer: Intervention
) -> Outputs:
    def work(part: slice) -> Outputs:
        outputs = adapter.run([items[row] for row in rows[part]], outer.part(rows[part]), readout)
        return {name: x[:, 0] for name, x in outputs.items()}

    cost = max(adapter.cost(items[row], readout) for row in rows)
    with scope.fresh(), torch.no_grad():
        parts = [outputs for _, outputs in in_batches(adapter, len(rows), work, cost=cost)]
    return joined(parts, dim=0)
