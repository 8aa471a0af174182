"""Any result in a notebook, and the files of one that has no page of its own."""

from pathlib import Path

from markupsafe import Markup

from manifold_steer.devices import cpu_by_default
from manifold_steer.report.formats import save
from manifold_steer.report.page import Page, Section, render
from manifold_steer.results import NothingToDraw, Result

# The classes keep a notebook from reading a user's dollar signs as the bounds of a formula.
_IN_NOTEBOOK = Markup(
    '<div class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap">{}</div>'
)


@cpu_by_default
def display_result(result: Result) -> None:
    """Show the summary, and below it the main figure. A terminal shows only the result's text."""
    from IPython.display import display

    summary = _IN_NOTEBOOK.format(Markup("").join(render(part) for part in result._summary()))
    display({"text/plain": repr(result), "text/html": str(summary)}, raw=True)
    try:
        figure = result.plot()
    except NothingToDraw:
        return
    # Displaying the figure itself would open a browser from a terminal. There, this is empty.
    if bundle := figure._repr_mimebundle_():
        display(bundle, raw=True)


def save_result(result: Result, path: Path) -> Path:
    """The page holds the summary and the main figure. The table is that of `to_frame`."""
    headline, *details = result._summary()
    kind = type(result).__name__

    def page() -> Page:
        section = Section("", [*details, result.plot()])
        return Page(title=kind, headline=headline, setting="", sections=[section])

    return save(
        path, table=result.to_frame, facts=lambda: {"result": kind, "summary": headline}, page=page
    )
