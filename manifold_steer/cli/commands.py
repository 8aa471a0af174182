"""The list of subcommands, and the entry point that reports their errors."""

import os
import sys
from importlib.metadata import version

from cyclopts import App, Parameter

from manifold_steer.cli.compare import compare
from manifold_steer.cli.explore import explore
from manifold_steer.cli.fit import fit
from manifold_steer.cli.generate import generate
from manifold_steer.cli.scan import scan
from manifold_steer.cli.sweep import sweep
from manifold_steer.cli.world import world

app = App(
    name="manifold-steer",
    help="Fit a concept's shape, steer along it, and test that against the straight line.",
    version=lambda: version("manifold-steer"),
    default_parameter=Parameter(negative=()),
)
app.command(compare)
app.command(explore)
app.command(fit)
app.command(generate)
app.command(scan)
app.command(sweep)
app.command(world)

_EXPECTED_ERRORS = (ValueError, OSError, ImportError, RuntimeError)


def main(arguments: list[str] | None = None) -> None:
    """Run a subcommand. An error ends it with one line, unless MANIFOLD_STEER_TRACEBACK is set."""
    if not sys.stderr.isatty():
        # Hugging Face's libraries would draw their own bars into the pipe or log file.
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app(arguments, result_action="return_none")
    except Exception as error:
        if os.environ.get("MANIFOLD_STEER_TRACEBACK"):
            raise
        message = " ".join(str(error).split())
        if not isinstance(error, _EXPECTED_ERRORS):
            message = (
                f"{type(error).__name__}: {message} "
                "(Set MANIFOLD_STEER_TRACEBACK=1 to see where this happened.)"
            )
        sys.exit(f"manifold-steer: {message}")
