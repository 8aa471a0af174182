"""Print each dependency in pyproject.toml, pinned at the lowest version that it declares.

python tests/environments/lowest.py          # a requirements file
python tests/environments/lowest.py torch    # one package's version
"""

import re
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"


def floors():
    """The lowest version of Python and of each dependency, by name."""
    project = tomllib.loads(PYPROJECT.read_text())["project"]
    versions = {}
    for requirement in ["python" + project["requires-python"], *project["dependencies"]]:
        match = re.match(r"([\w.-]+)\s*>=\s*([\d.]+)", requirement)
        if match is None:
            sys.exit(f"{requirement!r} in pyproject.toml declares no lowest version.")
        name, version = match.groups()
        versions[name] = version
    return versions


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(floors()[sys.argv[1]])
    else:
        for name, version in floors().items():
            if name != "python":
                print(f"{name}=={version}")
