"""Fit the shape of a concept in a model, and steer along it.

The public names are listed in `__init__.pyi`, and each is imported when it is first used.
"""

from importlib import import_module

import lazy_loader

# `steering` is both a public call and a subpackage. Python binds a subpackage to its name only on
# the first import, so do that now and free the name for the call.
import_module(f"{__name__}.steering")
globals().pop("steering", None)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
