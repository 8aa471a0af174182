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
    task, steers = by_name["task"], by_name["steers"]
    for basic in (task, steers):
        if basic.status == "fails":
            return f"{basic.sentence.removesuffix('.')}, so this is no evidence of geometry."
    if steers.status == "untested":
        return f"No verdict: {_clause(steers)}."
    for finding in (by_name["curve"], by_name["order"], by_name["shape"], task):
        if finding.status == "fails":
            return f"The write steers, with no claim of geometry: {_clause(finding)}."
        if finding.status == "untested":
            return f"The write steers, with no verdict on geometry: {_clause(finding)}."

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
