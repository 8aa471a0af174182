"""`manifold-steer generate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import manifold_steer as ms
from manifold_steer.cli.job import Job, split_commas
from manifold_steer.files import check_output

if TYPE_CHECKING:
    import pandas as pd

    from manifold_steer.concepts.space import Space
    from manifold_steer.concepts.values import Value

_DEFAULT_JOB = Job(concept="sentiment")
_SAVED = ".safetensors"


def generate(
    job: Job = _DEFAULT_JOB,
    *,
    prompt: list[str] | None = None,
    prompts: Path | None = None,
    to: str | None = None,
    samples: int = 1,
    tokens: int = 24,
    strength: float = 1.0,
    tune: bool = False,
    judge: bool = False,
    seed: int = 0,
    save: Path | None = None,
    out: Path | None = None,
) -> None:
    """Write texts at each value of a concept. The concept may also be a saved manifold.

    A file is read as rated texts if you name its `--text` column, or pass `--kind texts`.

    Args:
        prompt: A text to continue or, for a chat model, a message. It may be given several times.
        prompts: A text file with one prompt on each line.
        to: The values to write at, with commas between them. By default all of the concept's.
        samples: How many texts to write for each prompt and value.
        tokens: The most new tokens in a text.
        strength: Multiplies the write.
        tune: Tune the dial first, which takes a few times as long as the fit. Seasons need it.
        judge: Score each text with a small sentence encoder, fitted on the concept's texts.
        seed: Of the sampling.
        save: A .safetensors file for the fitted manifold. Give it as the concept next time.
        out: A .csv file for the texts.
    """
    from manifold_steer import limits
    from manifold_steer.manifolds.dials.prompts import scoring_prompts
    from manifold_steer.report.formats import save_table

    if out:
        out = job.output(out, ".csv")
    if save:
        save = check_output(save, _SAVED)
    limits.count("--samples", samples, 1)
    limits.count("--tokens", tokens, 1)
    asked = [*(prompt or []), *(_lines(prompts) if prompts else [])]

    if job.concept.lower().endswith(_SAVED):
        concept = None
        manifold = ms.load(job.concept)
        targets = _targets(to, manifold.space)
        model = job.load_model()
    else:
        if job.text and not job.kind:
            job = replace(job, kind="texts")
        concept = job.load_concept()
        targets = _targets(to, concept.nodes()[0])
        model = job.load_model()
        manifold = ms.fit(model, concept)
    if tune:
        manifold = ms.tune(model, manifold, None if manifold.dial else concept)
    if save:
        manifold.save(save)

    texts = ms.generate(
        model,
        manifold,
        asked or scoring_prompts(bool(manifold.dial and manifold.dial.chat))[:2],
        targets,
        samples,
        judge="default" if judge else None,
        strength=strength,
        seed=seed,
        max_new_tokens=tokens,
    )
    if out:
        save_table(texts, out)
    print(_listing(texts))
    if written := [str(path) for path in (save, out) if path]:
        print(f"\nWrote {' and '.join(written)}")


def _lines(path: Path) -> list[str]:
    lines = [line.strip() for line in path.expanduser().read_text("utf-8-sig").splitlines()]
    if not any(lines):
        raise ValueError(f"{path} has no prompts. Put one on each line.")
    return [line for line in lines if line]


def _targets(to: str | None, space: "Space") -> list["Value"]:
    """Each typed word as the value that is spelled so, or else as a coordinate."""
    from manifold_steer.manifolds.task import spell

    by_spelling = {spell(value): value for value in space.values}
    targets = []
    for word in split_commas(to) or by_spelling:
        try:
            targets.append(by_spelling[word] if word in by_spelling else float(word))
        except ValueError:
            raise space.unknown(word) from None
    return targets


def _listing(texts: "pd.DataFrame") -> str:
    """Each prompt, and under it a line for each text."""
    from manifold_steer.manifolds.task import spell

    width = max(len(spell(to)) for to in texts["to"])
    blocks = []
    for prompt, rows in texts.groupby("prompt", sort=False):
        lines = [prompt]
        for row in rows.itertuples():
            judged = f"{row.judged:.2f}" if isinstance(row.judged, float) else row.judged
            note = "" if judged is None else f"  [judged {judged}]"
            lines.append(f"  {spell(row.to):>{width}}  {' '.join(row.text.split())}{note}")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
