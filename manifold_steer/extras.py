"""Optional dependencies."""

from importlib.util import find_spec


def require(package: str, extra: str | None) -> None:
    """Raise if a package is missing, with the command that installs it.

    Args:
        package: the name under which it is imported.
        extra: this project's extra that installs it. None for a package whose pinned
            dependencies cannot be resolved together with this project's.
    """
    if find_spec(package) is not None:
        return
    if extra:
        remedy = f'In a clone of manifold-steer, run: pip install ".[{extra}]"'
    else:
        remedy = f"Run: pip install --no-deps {package}"
    raise ModuleNotFoundError(f"This needs {package}. {remedy}")
