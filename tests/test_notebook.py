"""The example notebook runs in a real kernel, and shows what its text promises."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parent.parent / "examples"
PLOTLY = "application/vnd.plotly.v1+json"


@pytest.mark.slow
def test_the_notebook_goes_from_a_csv_to_a_generation():
    notebook = nbformat.read(EXAMPLES / "workbench.ipynb", as_version=4)
    NotebookClient(
        notebook, timeout=900, startup_timeout=300, resources={"metadata": {"path": EXAMPLES}}
    ).execute()

    def shown(call, kind):
        (cell,) = [x for x in notebook.cells if x.cell_type == "code" and call in x.source]
        return [output.data[kind] for output in cell.outputs if kind in output.get("data", {})][-1]

    assert "Monday" in shown("ms.fit(", PLOTLY)["data"][1]["text"]
    assert len(shown("ms.compare(", PLOTLY)["data"]) >= 14  # seven days along each of two paths
    statuses = dict(line.split() for line in shown(".findings", "text/plain").splitlines()[1:-1])
    assert (statuses["task"], statuses["steers"], statuses["curve"]) == ("holds",) * 3

    tokens = shown("ms.read(", PLOTLY)["data"][0]
    places = dict(zip(tokens["text"], tokens["hovertext"], strict=True))
    assert places[" bananas"].startswith("no place") and places[" early"].startswith("Friday")

    written = shown("ms.generate(", "text/html")
    assert written.count("Tuesday") >= 2 and written.count("Saturday") >= 2  # asked, and written
