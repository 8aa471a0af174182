"""Writes docs/reference.md from the docstrings: python docs/reference.py."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docstring_parser

import manifold_steer as ms

PAGE = Path(__file__).with_suffix(".md")
HEADING = """# Reference

Every name in `manifold_steer`, from its docstring. [The API in brief](api.md) shows how they fit
together, and what all results share. `python docs/reference.py` writes this page."""
PARTS = {
    "Fitting and steering": "fit scan tune steer steering generate read compare isometry load wrap",
    "Concepts": """Concept concepts.weekdays concepts.months concepts.letters concepts.ages
        concepts.weekday_steps concepts.grid concepts.cylinder concepts.torus concepts.Graph
        concepts.sentiment concepts.emotions concepts.seasons""",
    "Results": "Manifold Trajectory Comparison Scan Reading Isometry",
    "Time series and point clouds": """move Move Moves features sweep Survey track Tracker score
        discover Discovery""",
    "Extending, and several processes": "Path Trip Route Pullback Readout data_parallel alone",
}


def page() -> str:
    lines = [HEADING]
    for title, names in PARTS.items():
        lines.append(f"\n## {title}")
        for name in names.split():
            thing: Any = ms
            for part in name.split("."):
                thing = getattr(thing, part)
            lines += entry("###", f"ms.{name}", thing)
            for member_name, member in members(thing):
                lines += entry("####", f"{thing.__name__}.{member_name}", member)
    return "\n".join(lines) + "\n"


def members(thing: Any) -> Iterator[tuple[str, Any]]:
    """A class's own methods for users, which are those whose docstring has an example."""
    for name in vars(thing) if inspect.isclass(thing) else ():
        member = getattr(thing, name, None)
        is_method = inspect.isroutine(member) and not name.startswith("_")
        if is_method and "Example:" in (inspect.getdoc(member) or ""):
            yield name, member


def entry(level: str, name: str, thing: Any) -> Iterator[str]:
    text = docstring_parser.parse(inspect.getdoc(thing) or "", docstring_parser.Style.GOOGLE)
    yield f"\n{level} `{name}`"
    if not inspect.isclass(thing) or any(x.args[0] == "param" for x in text.params):
        yield f"\n`{name}{signature(thing)}`"
    for paragraph in (text.short_description, text.long_description):
        if paragraph:
            yield f"\n{paragraph}"
    if text.params:
        yield ""
    for parameter in text.params:
        names = parameter.arg_name.replace(", ", "`, `")
        yield f"- `{names}`: {one_line(parameter.description)}"
    if text.returns:
        yield f"\n**Returns:** {one_line(text.returns.description)}"
    for example in text.examples:
        yield f"\n```pycon\n{example.description}\n```"


def signature(thing: Any) -> str:
    """Without annotations. A default that is not a plain value is shown as dots."""
    parameters = [x for x in inspect.signature(thing).parameters.values() if x.name != "self"]
    bare = inspect.Signature([x.replace(annotation=x.empty) for x in parameters])
    return re.sub(r"=<[^>]*>", "=...", str(bare))


def one_line(text: str | None) -> str:
    return " ".join((text or "").split())


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
