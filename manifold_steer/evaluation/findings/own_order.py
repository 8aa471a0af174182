"""Finding 4: the order of the values is the model's own."""

from manifold_steer.evaluation.findings.finding import Finding, untested
from manifold_steer.evaluation.layout import Layout
from manifold_steer.evaluation.order import LEVEL, against_shuffles

LEAST_CLOSENESS = 0.02

NO_RECORD = (
    "this manifold's file does not record which words its prompts share; fit it again to test that"
)


def order(layout: Layout, seed: int = 0) -> Finding:
    """Whether nearby values have nearby activations, where their prompts share no word."""
    if not layout.ordered:
        return untested("order", "The values are categories, which have no order to test.")
    if layout.cues == "unknown":
        return untested("order", f"The order was not tested, as {NO_RECORD}.")
    test = against_shuffles(layout, seed)
    if not test.testable:
        return untested("order", f"There are too few values to test the order{why_few(layout)}.")

    side = "closer" if test.closeness >= 0 else "further apart"
    figures = f"nearby values lie {abs(test.closeness):.1%} {side} than shuffled ones"
    figures += ", p < 0.001" if test.p_value < 0.001 else f", p = {test.p_value:.3f}"
    if layout.is_thinned:
        figures += f", among {test.values} values at a time whose prompts share no word"
    if test.p_value > LEVEL:
        sentence = f"The declared order fits no better than shuffled orders ({figures})."
        return Finding("order", "fails", test.closeness, sentence)
    if test.closeness < LEAST_CLOSENESS:
        sentence = f"The declared order barely shows in the activations ({figures})."
        return Finding("order", "fails", test.closeness, sentence)
    if layout.cues == "context":
        sentence = f"The order comes from the context, not from the model's weights ({figures})."
    else:
        sentence = f"The order is the model's own ({figures})."
    return Finding("order", "holds", test.closeness, sentence)


def why_few(layout: Layout) -> str:
    """The end of a sentence that begins "There are too few values to test"."""
    size = len(layout.panels[0].points)
    if not layout.is_thinned:
        return f" ({size})"
    return (
        f": neighbours' prompts share words, which leaves {size} of {len(layout.points)} to "
        "compare at a time, so add templates that name only one value"
    )
