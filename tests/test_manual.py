"""The examples run, and so do the code blocks of the README and the manual, in order."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import manifold_steer as ms

ROOT = Path(__file__).parent.parent
REMOTE = {"remote.md", "remote_nnsight.py"}  # tests/remote runs these against its server
QUICK = {"README.md", "concepts.md", "hooked_transformer.py"}


def blocks(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


def cases(paths):
    return [
        pytest.param(path, id=path.name, marks=() if path.name in QUICK else pytest.mark.slow)
        for path in sorted(paths)
        if path.name not in REMOTE
    ]


def run(*arguments, folder):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


@pytest.mark.parametrize(
    "page", cases(p for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if blocks(p))
)
def test_a_pages_code_runs(page, tmp_path):
    (script := tmp_path / "test_page.py").write_text(blocks(page), "utf-8")
    run(*["-m", "pytest"] * ("\nclass Test" in blocks(page)), script, folder=tmp_path)


ARGUMENTS = {
    "dial.py": "distilbert/distilgpt2",
    "paper_protocol.py": "gpt2 --tasks weekdays --pairs 2 --prompts 3 --pullback-steps 5",
}
PRINTS = {
    "dial.py": "asked 5, judged",
    "hooked_transformer.py": "January > February > March > April > May > June",
    "manifold_against_linear.py": "manifold: Monday Tuesday Wednesday Thursday",
    "t5_translation.py": "October: Das Festival findet im Oktober statt.",
    "grid.py": "drift",
    "paper_protocol.py": "0.34 / 0.93",
}


@pytest.mark.parametrize("script", cases(ROOT.glob("examples/*.py")))
def test_an_example_runs(script, tmp_path):
    printed = run(script, *ARGUMENTS.get(script.name, "").split(), folder=tmp_path)
    assert printed and PRINTS.get(script.name, "") in printed


@pytest.mark.slow
def test_the_gpu_benchmark_runs_on_a_tiny_shape(tmp_path):
    assert "on replay" in run(ROOT / "benchmarks/gpu.py", "--tiny", folder=tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
        for file, anchor in links:
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {file}#{anchor}"


def test_the_reference_has_every_name_and_is_up_to_date():
    written = runpy.run_path(ROOT / "docs/reference.py")["page"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == written, "Run docs/reference.py."
    for name in set(ms.__all__) - {"concepts", "signals", "worlds"}:
        assert f"### `ms.{name}`" in written
