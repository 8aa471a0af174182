"""Optional dependencies."""

from importlib.util import find_spec


def require(package: str, extra: str) -> None:
    """Raise, with the command that installs it, if an extra's package is missing."""
    if find_spec(package) is None:
        raise ModuleNotFoundError(
            f'This needs {package}. In a clone of manifold-steer, run: pip install ".[{extra}]"'
        )
