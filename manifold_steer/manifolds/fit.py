"""The public call that fits a manifold."""

from collections.abc import Sequence

from manifold_steer.concepts.concept import Concept
from manifold_steer.concepts.values import Position, Value
from manifold_steer.devices import cpu_by_default
from manifold_steer.manifolds.dials.fitting import fit_dial
from manifold_steer.manifolds.fitting import FitOptions, Fitting
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.scan import fit_at_best_layer
from manifold_steer.running.adapter import Model
from manifold_steer.running.registry import wrap
from manifold_steer.running.site import Layer


@cpu_by_default
def fit(
    model: Model,
    concept: Concept,
    layer: Layer | Sequence[Layer] | None = None,
    rank: int = 64,
    *,
    position: Position = None,
    bins: int | Sequence[int] | None = None,
    smoothing: float | None = None,
    angles: bool = False,
    leave_out: Value | Sequence[Value] = (),
    fluency: float | None = None,
    chat: bool | None = None,
) -> Manifold:
    """Fit a concept's shape in a model, on every example that is not held out.

    Args:
        model: a name, a folder, any backend's model, or what `wrap` gives.
        concept: the labelled examples, such as `ms.concepts.months()`.
        layer: the block whose output is fitted, counted from 0, or a name such as "embed". With
            a list, the manifold is fitted and written at each. By default `scan` picks one,
            and it is an error if the model cannot do the task or no layer steers.
            For a concept of texts, the default is the middle layers that show it well.
        rank: the most principal components to keep at each site.
        position: the token to read: an index, a word such as "[[May]]", or "marked" for the word
            that each prompt has in double brackets. "+1" is the answer's first token, and "all"
            or "generated" give the mean over those tokens. With a list, each is a site. By
            default it is a language model's last token, and all tokens of any other model. Where
            answers have several tokens, those are sites too.
        bins: how many bins to put continuous labels in, along each axis. By default labels are
            binned only if over 1,024 of them differ.
        smoothing: the spline's penalty on bending. By default there is none for listed values,
            and continuous ones are smoothed as much as the scatter within a label shows noise.
        angles: whether to place a circle's values at their angles in the first two components,
            as the paper does, and not at even steps.
        leave_out: values whose examples the fit does not see. They stay answers, and `compare`
            says whether steering reaches them.
        fluency: for a concept of texts, the ratio of steered to unsteered perplexity that no
            value's strength should pass. By default 1.3.
        chat: for a concept of texts, whether it will steer replies to a user's messages. By
            default that is whether the model has a chat template.

    Returns:
        The manifold, which `steer`, `steering` and `compare` take.

    Example:
        >>> months = ms.fit("gpt2", ms.concepts.months(), layer=10)
        >>> months.values[:2]
        ['January', 'February']
    """
    options = FitOptions(
        rank=rank,
        position=position,
        bins=bins,
        smoothing=smoothing,
        angles=angles,
        leave_out=leave_out,
    )
    if isinstance(concept, Concept) and concept.kind == "texts":
        return fit_dial(wrap(model), concept, layer, options, fluency=fluency, chat=chat)
    if fluency is not None or chat is not None:
        raise ValueError("fluency and chat are for a concept of texts: see Concept.from_texts.")
    fitting = Fitting(wrap(model), concept, options)
    if layer is None:
        return fit_at_best_layer(fitting)
    return fitting.fit(fitting.adapter.checked_layers(layer))
