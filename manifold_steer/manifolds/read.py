"""Where each token of a text lies on a manifold."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pandas as pd
import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.devices import cpu_by_default
from manifold_steer.manifolds.binding import bind
from manifold_steer.manifolds.frames import place_columns
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.placing import at_one_token, place
from manifold_steer.progress import progress
from manifold_steer.results import Result
from manifold_steer.running.adapter import Adapter, Inputs, Item, Model
from manifold_steer.running.capturing import capture, encode
from manifold_steer.running.site import Site

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_NUMBERS_AT_ONCE = 2**23  # of activations, which are let go of once they have been placed
_MEASURED_TEXTS = 200  # of a dial's own, to find their usual length


@cpu_by_default
class Reading(pd.DataFrame, Result):
    """What `ms.read` found: a DataFrame that can draw itself as coloured text.

    A selection from it, or anything computed from it, is a plain DataFrame.

    Attributes:
        manifold: the one on which the tokens were placed.
    """

    _metadata = ["manifold"]  # noqa: RUF012
    manifold: Manifold

    def to_frame(self) -> pd.DataFrame:
        """Copy the rows.

        Returns:
            A plain DataFrame with the same columns.

        Example:
            >>> ms.read("gpt2", months, texts).to_frame()
        """
        return pd.DataFrame(self, copy=True)

    def plot(self) -> "Figure":
        """Draw the texts, with each token that has a place in the colour of its value.

        Returns:
            A plotly figure. Pointing at a token shows its coordinate and distance.

        Example:
            >>> ms.read("gpt2", months, "Sales rose in May and again in").plot().show()
        """
        from manifold_steer.report.coloured_text import coloured_text

        return coloured_text(self, self.manifold)

    def _summary(self) -> list[str | pd.DataFrame]:
        placed = self["value"].notna().sum()
        return [f"{placed:,} of {len(self):,} tokens have a place on {self.manifold.name}."]


@cpu_by_default
def read(model: Model, manifold: Manifold, texts: Inputs) -> Reading:
    """Find where each token of some texts lies on a manifold. Each text is run once.

    A token is read as the manifold's examples were. The built-in months were fitted at the token
    before a month, so they show which month the model expects next.

    Args:
        model: the language model that the manifold was fitted on, in any form that `fit` takes.
        manifold: from `fit` or `load`. It may have several layers, or be a concept of texts.
        texts: one text or several, as strings, chats or token ids.

    Returns:
        A DataFrame with a row for each token, which plots as coloured text. It has the `text`, the
        token's `index` in it, the `token`, its `coordinate`, the nearest `value`, and its
        `distance` from the manifold in units of the fitted examples' spread. A token that is far
        from the manifold has no place, so its `coordinate` and `value` are missing.

    Example:
        >>> tokens = ms.read("gpt2", months, "I like bananas. Sales rose in May and again in")
        >>> tokens["value"].iloc[-1]
        'June'
    """
    binding = bind(model, manifold)
    adapter, shape = binding.adapter, at_one_token(manifold)
    sites = [Site(site.layer, ("all",), by_token=True) for site in shape.sites]
    given = adapter.split(texts)
    items = encode(adapter, given, sites)
    tokens = [adapter.token_texts(item) for item in items]
    binding.verify_tokens()
    pooled_tokens = _pooled_tokens(adapter, shape)

    starts = torch.tensor([0, *(item.size for item in items)]).cumsum(dim=0)
    coordinates = torch.empty(int(starts[-1]), shape.space.domain.ndim, dtype=torch.float64)
    distances = torch.empty(len(coordinates), dtype=torch.float64)
    has_place = torch.empty(len(coordinates), dtype=torch.bool)
    with progress(len(items), "reading") as bar:
        for batch in _batches(items, width=len(shape.subspace.mean)):
            activations = _activations(adapter, [items[row] for row in batch], sites)
            rows = (starts[batch, None] + torch.arange(items[batch[0]].size)).flatten()
            found = place(shape, activations, pooled_tokens)
            coordinates[rows], distances[rows], has_place[rows] = found
            bar.update(len(batch))

    names = [
        text if isinstance(text, str) else "".join(pieces)
        for text, pieces in zip(given, tokens, strict=True)
    ]
    places = place_columns(shape.space, coordinates)
    # As objects, a long text is not copied for each of its tokens, and a value keeps its type.
    each_text = [name for name, pieces in zip(names, tokens, strict=True) for _ in pieces]
    reading = Reading(
        {
            "text": pd.Series(each_text, dtype=object),
            "index": [index for pieces in tokens for index in range(len(pieces))],
            "token": [piece for pieces in tokens for piece in pieces],
            "coordinate": places["coordinate"].where(has_place.numpy()),
            "value": places["value"].astype(object).where(has_place.numpy(), None),
            "distance": distances.numpy(),
        }
    )
    reading.manifold = manifold
    return reading


def _batches(items: Sequence[Item], width: int) -> Iterator[list[int]]:
    """The indices of texts of one length, as many at a time as have room for their activations."""
    by_length = defaultdict(list)
    for row, item in enumerate(items):
        by_length[item.size].append(row)
    for length, rows in by_length.items():
        count = max(1, _NUMBERS_AT_ONCE // (length * width))
        for first in range(0, len(rows), count):
            yield rows[first : first + count]


def _activations(adapter: Adapter, items: Sequence[Item], sites: Sequence[Site]) -> Tensor:
    """`[token, width]`, text after text, with the layers side by side."""
    by_site, _ = capture(adapter, items, sites)
    activations = rearrange(torch.cat(by_site, dim=-1), "text token width -> (text token) width")
    if not activations.isfinite().all():
        raise ValueError("The model gives NaN or infinite activations for some of the texts.")
    return activations


def _pooled_tokens(adapter: Adapter, manifold: Manifold) -> float:
    """How many tokens each of the fitted activations was a mean over."""
    if not manifold.sites[0].is_span:
        return 1
    if manifold.dial:
        texts = [text for text, _ in manifold.dial.examples[:_MEASURED_TEXTS]]
        items = adapter.language().encode_texts(texts)
    elif manifold.provenance and "all" in manifold.sites[0].positions:
        items = [manifold.provenance.example]
    else:
        return 1
    return statistics.median(max(1, item.size - item.start) for item in items)
