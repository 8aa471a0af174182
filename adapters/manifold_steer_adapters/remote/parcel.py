"""Sending our objects, with the code that they need, to a server that has none of it installed.

The code goes as the text of its modules. Pickling classes by value would send their generated
methods as bytecode, which only the same version of Python can run.
"""

import ast
import builtins
import io
import linecache
import pickle
import pickletools
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

# Whatever else the sent modules import must be on the server: torch, numpy, tqdm, transformers.
_SENT_PACKAGES = ("manifold_steer", "manifold_steer_adapters", "einops")

Sources = dict[str, tuple[str, bool]]
"""By module name: its text, and whether it is a package."""


def pack(thing: Any) -> tuple[Sources, bytes]:
    """The arguments from which `unpack` rebuilds a thing."""
    pickled = pickle.dumps(thing, protocol=4)
    strings = {x for _, x, _ in pickletools.genops(pickled) if isinstance(x, str)}
    sources: Sources = {}
    pending = [name for name in strings if name in _files()]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name] = _text(name), _files()[name].stem == "__init__"
            pending += _imports(name)
    return sources, pickled


@cache
def _files() -> dict[str, Path]:
    """Every module that could be sent."""
    files = {}
    for package in _SENT_PACKAGES:
        root = Path(find_spec(package).origin).parent  # type: ignore[union-attr, arg-type]
        for file in root.rglob("*.py"):
            name = ".".join(file.relative_to(root.parent).with_suffix("").parts)
            files[name.removesuffix(".__init__")] = file
    return files


@cache
def _text(name: str) -> str:
    """Our own packages only gather names for users, and would import all that they have."""
    file = _files()[name]
    is_our_package = file.stem == "__init__" and name.startswith("manifold_steer")
    return "" if is_our_package else file.read_text(encoding="utf-8")


@cache
def _imports(name: str) -> list[str]:
    """The modules that could be sent, of those that this one imports."""
    tree = ast.parse(_text(name))
    package = name if _files()[name].stem == "__init__" else name.rpartition(".")[0]
    # Inside our own functions are only the imports of plots and files, which no server needs.
    statements = tree.body if name.startswith("manifold_steer") else ast.walk(tree)
    found = (x for statement in statements for x in _imported(statement, package))
    return [x for x in found if x in _files() and not x.startswith("einops.layers")]


def _imported(statement: ast.AST, package: str) -> Iterator[str]:
    if isinstance(statement, ast.Import):
        yield from (alias.name for alias in statement.names)
    elif isinstance(statement, ast.ImportFrom):
        module = resolve_name("." * statement.level + (statement.module or ""), package)
        yield module
        yield from (f"{module}.{alias.name}" for alias in statement.names)


def unpack(sources: Sources, pickled: bytes) -> Any:
    """Runs on the server. The modules stay out of `sys.modules`, which other users may share."""
    modules: dict[str, ModuleType] = {}

    def load(name: str) -> ModuleType:
        if name not in modules:
            (text, is_package), file = sources[name], f"<{name}>"
            modules[name] = ModuleType(name)
            # nnsight reads a trace's text back from here, and so do tracebacks.
            linecache.cache[file] = (len(text), None, text.splitlines(True), file)
            namespace = vars(modules[name])
            namespace["__package__"] = name if is_package else name.rpartition(".")[0]
            namespace["__builtins__"] = vars(builtins) | {"__import__": import_sent}
            exec(compile(text, file, "exec", dont_inherit=True), namespace)
        return modules[name]

    def import_sent(
        name: str, namespace: Any = None, local: Any = None, members: Any = (), level: int = 0
    ) -> Any:
        if level:
            name = resolve_name("." * level + name, namespace["__package__"])
        if name not in sources:
            return __import__(name, namespace, local, members)
        for member in members or ():
            if f"{name}.{member}" in sources:
                setattr(load(name), member, load(f"{name}.{member}"))
        return load(name)

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module in sources:
                return getattr(load(module), name)
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(pickled)).load()
