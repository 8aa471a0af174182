"""Weekdays, months, letters and ages.

Small models cannot do the paper's arithmetic, so the default prompts ask for the next value. In a
template, {x} is the value before the answer, and {w} and {v} come before that.
"""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Literal

from manifold_steer.concepts.calendars import MONTHS, WEEKDAYS
from manifold_steer.concepts.concept import Concept
from manifold_steer.concepts.templates import filled, reach
from manifold_steer.concepts.values import Example

Prompts = Literal["successor", "paper"]

_NUMBERS = (
    *("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven"),
    *("twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    *("nineteen", "twenty"),
)

_WEEKDAY_TEMPLATES = (
    "Today is {x}. Tomorrow is",
    "Yesterday was {x}, so today is",
    "It happened late {x} or early",
    "The sequence is {w}, {x},",
    "Rain is expected {x} night into",
    "The shop is closed on {x} and",
    "The talks began on {x} and continued on",
    "Snow will fall from {x} evening until early",
    "Classes meet on {w}, {x} and",
    "The fire started on {x} night and was out by",
    "Tickets are available for {x} and",
    "He was arrested on {x} and appeared in court on",
    "The results should arrive by {x} or",
    "We worked through {v}, {w}, {x} and",
    "Shares fell on {x} and fell again on",
    "The storm will last through {x} and into",
    "Monitors stayed up all {x} night and most of",
    "The vote was postponed from {x} to",
    "Games will be played {x} and",
    "Overnight between {x} and",
)
_MONTH_TEMPLATES = (
    "This month is {x}. Next month is",
    "It happened in late {x} or early",
    "Sales rose in {x} and again in",
    "The data for {x} and",
    "Prices fell in {x} but recovered in",
    "Work began in {x} and continued into",
    "The months are {w}, {x},",
    "The survey was carried out in {x} and",
    "The release has slipped from {x} to",
    "We expect the results at the end of {x} or the start of",
    "Rainfall was heavy in {w}, {x} and",
    "The strike ran through {x} and into",
    "The birds arrive in {x} or",
    "Unemployment edged up between {x} and",
    "The magazine's {x} and",
    "During the last week of {x} and the first week of",
    "He missed all of {x} and most of",
    "Bills are due for {v}, {w}, {x} and",
    "The tour runs from mid {x} to mid",
    "After a slow {x}, things picked up in",
)
# The part between bars is left out for C, which has only two letters before it.
_LETTER_TEMPLATES = (
    "|{v} |{w} {x}",
    "|Appendix {v}, |Appendix {w}, Appendix {x}, Appendix",
    "The letters |{v}, |{w}, {x},",
    "|Exhibit {v}, |Exhibit {w}, Exhibit {x}, Exhibit",
    "In alphabetical order: |{v}, |{w}, {x},",
    "Rows |{v}, |{w}, {x} and",
    "|Group {v}. |Group {w}. Group {x}. Group",
    "She recited the alphabet: |{v}, |{w}, {x},",
    "|Section {v}; |Section {w}; Section {x}; Section",
    "Index: |{v} - |{w} - {x} -",
    "|Plan {v}, |Plan {w}, Plan {x}, Plan",
    "The columns are labelled |{v}, |{w}, {x},",
    "|Block {v}, |Block {w}, Block {x} and Block",
    "Browse by letter: |{v} |{w} {x}",
    "Gates |{v}, |{w}, {x},",
    "|Part {v} / |Part {w} / Part {x} / Part",
    "|First {v}, |then {w}, then {x}, then",
    "|Table {v}, |Table {w}, Table {x}, Table",
    "The points |{v}, |{w}, {x}, and",
    "Glossary |{v} / |{w} / {x} /",
)
_AGE_TEMPLATES = (
    "Her age each year: {v}, {w}, {x},",
    "He turned {v}, then {w}, then {x}, then",
    "At ages {v}, {w}, {x},",
    "Age {v}. Age {w}. Age {x}. Age",
    "People aged {v}, {w}, {x} and",
    "Birthdays: {v}, {w}, {x},",
    "She was {v}, then {w}, then {x}, and now",
    "The patients were aged {v}, {w}, {x},",
    "Age in years: {v} {w} {x}",
    "At {v}, at {w}, at {x}, at",
    "Rates for age {v}, age {w}, age {x}, age",
    "Year by year he grew older: {v}, {w}, {x},",
    "Select your age: {v} / {w} / {x} /",
    "I was {v}. I was {w}. I was {x}. I was",
    "The candles counted {v}, {w}, {x},",
    "Aged {v}; aged {w}; aged {x}; aged",
    "Results by age ({v}, {w}, {x},",
    "Turning {v}, turning {w}, turning {x}, turning",
    "Their ages are {v}, {w}, {x}, and",
    "Life table, ages {v}, {w}, {x},",
)


def weekdays(prompts: Prompts = "successor", *, marked: bool = False) -> Concept:
    """Monday to Sunday, on a circle.

    Args:
        prompts: "successor" for 20 templates that invite the next day, or "paper" for the paper's
            arithmetic questions, which small models cannot do.
        marked: whether the site is the day named in the prompt, and not the last token.

    Returns:
        The concept, with every fourth template held out.

    Example:
        >>> ms.concepts.weekdays().examples[1]
        ('Today is Monday. Tomorrow is', 'Tuesday')
    """
    return _cycle(WEEKDAYS, _WEEKDAY_TEMPLATES, prompts, marked, name="weekdays", unit="day")


def months(prompts: Prompts = "successor", *, marked: bool = False) -> Concept:
    """January to December, on a circle.

    Args:
        prompts: "successor" for 20 templates that invite the next month, or "paper" for the
            paper's arithmetic questions, which small models cannot do.
        marked: whether the site is the month named in the prompt, and not the last token.

    Returns:
        The concept, with every fourth template held out.

    Example:
        >>> ms.concepts.months().examples[1]
        ('This month is January. Next month is', 'February')
    """
    return _cycle(MONTHS, _MONTH_TEMPLATES, prompts, marked, name="months", unit="month")


def letters(prompts: Prompts = "successor") -> Concept:
    """C to Z, on a line. A and B serve only as cues.

    Args:
        prompts: "successor" for 20 templates that invite the next letter, or "paper" for
            questions about the letter one or two after another.

    Returns:
        The concept, with some templates held out.

    Example:
        >>> ms.concepts.letters().examples[1]
        ('A B C', 'D')
    """
    alphabet = ascii_uppercase
    answers = range(2, len(alphabet))
    groups: list[Sequence[Example]] = []
    if _is_paper(prompts):
        for step, step_in_words in ((1, "one letter"), (2, "two letters")):
            question = f"Q: What letter is {step_in_words} after {{}}?\nA:"
            groups.append([(question.format(alphabet[i - step]), alphabet[i]) for i in answers])
    else:
        for template in _LETTER_TEMPLATES:
            start, third_cue, rest = template.split("|")
            group = [(filled(start + rest, alphabet, answers[0]), alphabet[answers[0]])]
            for i in answers[1:]:
                group.append((filled(start + third_cue + rest, alphabet, i), alphabet[i]))
            groups.append(group)
    return Concept.from_groups(groups, list(alphabet[2:]), name="letters")


def ages(prompts: Prompts = "successor") -> Concept:
    """10 to 100, on a line.

    Args:
        prompts: "successor" for 20 templates that invite the next age, or "paper" for questions
            about someone who is 1 to 10 years older.

    Returns:
        The concept, with every fourth template held out.

    Example:
        >>> ms.concepts.ages().examples[0]
        ('Her age each year: 7, 8, 9,', 10)
    """
    answers = range(10, 101)
    groups: list[Sequence[Example]] = []
    if _is_paper(prompts):
        question = "Q: A woman is {} years old. Her brother is {} years older. How old is he?\nA:"
        for gap in range(1, 11):
            groups.append([(question.format(age - gap, gap), age) for age in answers if age > gap])
    else:
        for template in _AGE_TEMPLATES:
            groups.append([(filled(template, range(101), age), age) for age in answers])
    return Concept.from_groups(groups, answers, name="ages")


def weekday_steps() -> Concept:
    """The paper's cylinder: the weekday of the answer, by how many days are added.

    Longer steps are harder, so the straight axis sets the model's confidence.

    Returns:
        A concept whose values are pairs of a weekday and a band of five step sizes.

    Example:
        >>> ms.concepts.weekday_steps().values[:2]
        [('Monday', '1–5'), ('Monday', '6–10')]
    """
    places = {}
    for day_index, day in enumerate(WEEKDAYS):
        for band_index, band in enumerate(("1–5", "6–10", "11–15", "16–20")):
            places[day, band] = (day_index, band_index)
    groups: list[Sequence[Example]] = []
    for step_in_band in range(1, 6):
        group = []
        for value, (day_index, band_index) in places.items():
            step = 5 * band_index + step_in_band
            group.append((_addition_question("day", WEEKDAYS, day_index, step), value))
        groups.append(group)
    return Concept.from_groups(
        groups,
        domain=("circle", "line"),
        coordinates=places,
        name="weekday by step",
        axes=("weekday", "step"),
        answers={(day, band): (day,) for day, band in places},
    )


def _cycle(
    values: Sequence[str],
    templates: Sequence[str],
    prompts: Prompts,
    marked: bool,
    *,
    name: str,
    unit: str,
) -> Concept:
    cues = [f"[[{value}]]" for value in values] if marked else values
    answers = range(len(values))
    groups: list[Sequence[Example]] = []
    if _is_paper(prompts):
        for step in range(1, 8):
            groups.append([(_addition_question(unit, cues, i, step), values[i]) for i in answers])
    else:
        for template in templates:
            # A second cue in the prompt would contradict a write at the marked one.
            if not marked or reach(template) == 1:
                groups.append([(filled(template, cues, i), values[i]) for i in answers])
    position = "marked" if marked else None
    return Concept.from_groups(groups, values, "circle", name=name, position=position)


def _addition_question(unit: str, cues: Sequence[str], answer: int, step: int) -> str:
    """The paper's question whose answer is `step` places after its cue."""
    cue = cues[(answer - step) % len(cues)]
    return f"Q: What {unit} is {_NUMBERS[step - 1]} {unit}s after {cue}?\nA:"


def _is_paper(prompts: str) -> bool:
    if prompts not in ("successor", "paper"):
        raise ValueError(f'prompts is "successor" or "paper", not {prompts!r}.')
    return prompts == "paper"
