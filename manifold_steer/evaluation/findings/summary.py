"""From the findings to one sentence, one flag and one table."""

from collections.abc import Sequence
from dataclasses import asdict

import pandas as pd

from manifold_steer.evaluation.findings.finding import Finding, Name

NEEDED: tuple[Name, ...] = ("task", "steers", "curve", "order", "shape")


def claims_geometry(findings: Sequence[Finding]) -> bool:
    """Whether the first five findings all hold."""
    holding = {finding.name for finding in findings if finding.status == "holds"}
    return holding.issuperset(NEEDED)


def verdict(findings: Sequence[Finding], subject: str, *, in_context: bool = False) -> str:
    """One sentence: the claim, or else the first finding that stands in its way.

    Args:
        subject: the concept, and where it was steered, such as "months at layer 10".
        in_context: whether the prompt teaches the order, as a graph's walk does.
    """
    by_name = {finding.name: finding for finding in findings}
    needed = [by_name[name] for name in NEEDED]

    # Without a test of steering, a failed order or shape would suggest that steering worked.
    if by_name["task"].status != "fails" and by_name["steers"].status == "untested":
        return f"No verdict: {_clause(by_name['steers'])}."
    failed = [finding for finding in needed if finding.status == "fails"]
    if failed:
        first = failed[0]
        if first.name in ("task", "steers"):
            return f"{first.sentence.removesuffix('.')}, so this is no evidence of geometry."
        return f"The write steers, with no claim of geometry: {_clause(first)}."
    open_questions = [finding for finding in needed if finding.status == "untested"]
    if open_questions:
        return f"The write steers, with no verdict on geometry: {_clause(open_questions[0])}."

    source = "comes from the context" if in_context else "is the model's own"
    claim = (
        f"{by_name['curve'].sentence.removesuffix('.')}, in an order that {source}, so the "
        f"outputs follow the geometry of {subject}"
    )
    if "unseen" in by_name and by_name["unseen"].status == "fails":
        return f"{claim}, though not to values that the fit never saw."
    return f"{claim}."


def to_frame(findings: Sequence[Finding]) -> pd.DataFrame:
    """A row for each finding, by name: its `status`, `figure` and `sentence`."""
    rows = pd.DataFrame([asdict(finding) for finding in findings])
    return rows.set_index("name").rename_axis("finding")


def to_text(findings: Sequence[Finding]) -> str:
    """A line for each finding, for a terminal."""
    return "\n".join(f"{x.name:7}{x.status:9}{x.sentence}" for x in findings)


def _clause(finding: Finding) -> str:
    """A finding's sentence, as the end of another."""
    sentence = finding.sentence.removesuffix(".")
    return sentence[0].lower() + sentence[1:]
