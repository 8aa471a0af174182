from functools import cache

import pytest
import small
import torch
from hypothesis import settings
from transformers import AutoModelForCausalLM

import manifold_steer as ms

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@cache
def _pretrained(name):
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


@pytest.fixture(scope="session")
def pretrained():
    return _pretrained


@pytest.fixture(scope="session")
def gpt2():
    return _pretrained("gpt2")


@pytest.fixture(scope="session")
def months(gpt2):
    return ms.fit(gpt2, ms.concepts.months(), layer=10)


@pytest.fixture(scope="session")
def tiny():
    """A random three-layer GPT-2."""
    return ms.wrap(small.model(), small.tokenizer())


@pytest.fixture(scope="session")
def days(tiny):
    return ms.fit(tiny, ms.concepts.weekdays(), layer=1, rank=8)
