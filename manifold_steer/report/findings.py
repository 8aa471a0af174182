"""The section that opens a page: each finding, and what it means to a newcomer."""

from collections.abc import Mapping, Sequence

from markupsafe import Markup

from manifold_steer.evaluation.findings import Finding
from manifold_steer.report.page import Section

_LEAD = (
    "The manifold is a curve or surface through the model's average activation for each value. "
    "To steer is to write a point of it into the model. A claim of geometry needs the first five "
    "findings to hold."
)

_QUESTIONS = {
    "task": (
        "Does the model do the task?",
        "Left alone, it should give the right answer far more often than a guess would. If not, "
        "there is no behavior to explain.",
    ),
    "steers": (
        "Does the write steer?",
        "On inputs that the fit never saw, the output should go where it is sent. At least a third "
        "of the error without a write must be gone.",
    ),
    "curve": (
        "Does the curve beat a straight line?",
        "An ordinary steering vector moves straight from one value to another. The curve is worth "
        "having only if it bends, and removes a tenth or more of that line's error.",
    ),
    "order": (
        "Is the order the model's own?",
        "A curve can be drawn through any values in any order. Values that belong together should "
        "also lie together in the model, even where their prompts have no word in common.",
    ),
    "shape": (
        "Is the declared shape the right one?",
        "A circle should close, a line should be more than a few clumps, and each axis of a "
        "surface should matter.",
    ),
    "unseen": (
        "Does steering reach values that the fit never saw?",
        "If the shape is more than a list of known points, the place between two values should "
        "give the value that belongs there.",
    ),
}

_STATUS = {"holds": "✓ holds", "fails": "✗ fails", "untested": "– not tested"}

_ITEM = Markup(
    '<li><span class="status {status}">{label}</span>'
    "<div><strong>{question}</strong>"
    '<p class="found">{sentence}</p><p class="why">{meaning}</p></div></li>'
)


def section(
    findings: Sequence[Finding], own_questions: Mapping[str, tuple[str, str]] | None = None
) -> Section:
    """Each finding as a question, its answer, and why the question matters."""
    questions = {**_QUESTIONS, **(own_questions or {})}
    items = []
    for number, finding in enumerate(findings, start=1):
        question, meaning = questions[finding.name]
        item = _ITEM.format(
            status=finding.status,
            label=_STATUS[finding.status],
            question=f"{number}. {question}",
            sentence=finding.sentence,
            meaning=meaning,
        )
        items.append(item)
    listed = Markup('<ol class="findings">{}</ol>').format(Markup().join(items))
    return Section("Findings", [_LEAD, listed])
