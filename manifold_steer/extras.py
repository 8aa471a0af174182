"""Optional dependencies."""

from importlib.util import find_spec


def require(package: str, extra: str | None) -> None:
    """Raise, with the command that installs it, if a package is missing.

    A package has no extra if its pins cannot be resolved together with this project's.
    """
    if find_spec(package) is None:
        how = f'In a clone of manifold-steer, run: pip install ".[{extra}]"'
        alone = f"Run: pip install --no-deps {package}"
        raise ModuleNotFoundError(f"This needs {package}. {how if extra else alone}")
