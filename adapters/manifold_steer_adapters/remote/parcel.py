"""Sending our objects, with the code that they need, to a server that has none of it installed.

The code goes as the text of its modules. Pickling classes by value would send their generated
methods as bytecode, which only the same version of Python can run.
"""

import builtins
import io
import linecache
import pickle
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import manifold_steer
import manifold_steer_adapters

# Whatever the server imports from these needs only torch, numpy, tqdm and transformers.
_FOLDERS = {
    manifold_steer: (".", "concepts", "geometry", "steering"),
    manifold_steer_adapters: (".",),
}


def pack(thing: Any) -> tuple[dict[str, str], bytes]:
    """The arguments from which `unpack` rebuilds a thing."""
    return _sources(), pickle.dumps(thing, protocol=4)


@cache
def _sources() -> dict[str, str]:
    sources = {}
    for package, folders in _FOLDERS.items():
        root = Path(package.__path__[0])
        for file in (file for folder in folders for file in sorted((root / folder).glob("*.py"))):
            name = ".".join(file.relative_to(root.parent).with_suffix("").parts)
            # A package only gathers names for users, and would import all that it has.
            text = "" if file.stem == "__init__" else file.read_text(encoding="utf-8")
            sources[name.removesuffix(".__init__")] = text
    return sources


def unpack(sources: dict[str, str], pickled: bytes) -> Any:
    """Runs on the server. The modules stay out of `sys.modules`, which other users may share."""
    modules: dict[str, ModuleType] = {}

    def load(name: str) -> ModuleType:
        if name not in modules:
            modules[name], file = ModuleType(name), f"<{name}>"
            # nnsight reads a trace's text back from here, and so do tracebacks.
            linecache.cache[file] = (len(sources[name]), None, sources[name].splitlines(True), file)
            scope = vars(modules[name])
            scope["__builtins__"] = vars(builtins) | {"__import__": find}
            exec(compile(sources[name], file, "exec", dont_inherit=True), scope)
        return modules[name]

    def find(name: str, scope: Any = None, own: Any = None, names: Any = (), level: int = 0) -> Any:
        if name not in sources:
            return __import__(name, scope, own, names, level)
        for member in names or ():
            if f"{name}.{member}" in sources:
                setattr(load(name), member, load(f"{name}.{member}"))
        return load(name)

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module in sources:
                return getattr(load(module), name)
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(pickled)).load()
