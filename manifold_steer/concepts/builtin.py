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
    """Monday to Sunday, on a circle. With `marked`, the site is the day named in the prompt."""
    return _cycle("weekdays", "day", WEEKDAYS, _WEEKDAY_TEMPLATES, prompts, marked)


def months(prompts: Prompts = "successor", *, marked: bool = False) -> Concept:
    """January to December, on a circle. With `marked`, the site is the month in the prompt."""
    return _cycle("months", "month", MONTHS, _MONTH_TEMPLATES, prompts, marked)


def letters(prompts: Prompts = "successor") -> Concept:
    """C to Z, on a line."""
    alphabet, answers = ascii_uppercase, range(2, 26)
    if _is_paper(prompts):
        question = "Q: What letter is {} after {}?\nA:"
        groups = [
            [(question.format(step, alphabet[i - n]), alphabet[i]) for i in answers]
            for n, step in ((1, "one letter"), (2, "two letters"))
        ]
    else:
        groups = [
            [
                (filled(start + (third if i > 2 else "") + rest, alphabet, i), alphabet[i])
                for i in answers
            ]
            for start, third, rest in (template.split("|") for template in _LETTER_TEMPLATES)
        ]
    return Concept.from_groups(groups, list(alphabet[2:]), name="letters")


def ages(prompts: Prompts = "successor") -> Concept:
    """10 to 100, on a line."""
    answers = range(10, 101)
    if _is_paper(prompts):
        question = "Q: A woman is {} years old. Her brother is {} years older. How old is he?\nA:"
        groups = [[(question.format(i - n, n), i) for i in answers if i > n] for n in range(1, 11)]
    else:
        groups = [[(filled(t, range(101), i), i) for i in answers] for t in _AGE_TEMPLATES]
    return Concept.from_groups(groups, answers, name="ages")


def weekday_steps() -> Concept:
    """The paper's cylinder: the weekday of the answer, by how many days are added.

    Longer steps are harder, so the straight axis sets the model's confidence.
    """
    bands = ("1–5", "6–10", "11–15", "16–20")
    places = {(day, band): (i, j) for i, day in enumerate(WEEKDAYS) for j, band in enumerate(bands)}
    groups = [
        [(_sum("day", WEEKDAYS, i, 5 * j + n), value) for value, (i, j) in places.items()]
        for n in range(1, 6)
    ]
    return Concept.from_groups(
        groups,
        domain=("circle", "line"),
        coordinates=places,
        name="weekday by step",
        axes=("weekday", "step"),
        answers={value: value[:1] for value in places},
    )


def _cycle(
    name: str,
    unit: str,
    values: Sequence[str],
    templates: Sequence[str],
    prompts: Prompts,
    marked: bool,
) -> Concept:
    cues = [f"[[{value}]]" for value in values] if marked else values
    if _is_paper(prompts):
        groups = [[(_sum(unit, cues, i, n), v) for i, v in enumerate(values)] for n in range(1, 8)]
    else:
        # A second cue in the prompt would contradict a write at the marked one.
        usable = [template for template in templates if not marked or reach(template) == 1]
        groups = [[(filled(t, cues, i), v) for i, v in enumerate(values)] for t in usable]
    position = "marked" if marked else None
    return Concept.from_groups(groups, values, "circle", name=name, position=position)


def _sum(unit: str, cues: Sequence[str], answer: int, step: int) -> str:
    cue = cues[(answer - step) % len(cues)]
    return f"Q: What {unit} is {_NUMBERS[step - 1]} {unit}s after {cue}?\nA:"


def _is_paper(prompts: str) -> bool:
    if prompts not in ("successor", "paper"):
        raise ValueError(f'prompts is "successor" or "paper", not {prompts!r}.')
    return prompts == "paper"
