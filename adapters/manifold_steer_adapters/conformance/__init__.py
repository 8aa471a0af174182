"""Tests that every adapter must pass: one for each fault seen in hooking libraries.

Subclass `AnyModel` or `LanguageModel` as `TestSomething`, and give it a `subject` fixture. See
docs/adapters.md. This needs pytest.
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}.any_model", f"{__name__}.language_model")

from .any_model import AnyModel, Subject  # noqa: E402
from .language_model import LanguageModel, LanguageSubject, small_tokenizer  # noqa: E402

__all__ = ["AnyModel", "LanguageModel", "LanguageSubject", "Subject", "small_tokenizer"]
