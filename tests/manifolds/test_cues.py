"""Which prompts and values the fit finds free of shared cue words."""

import pytest
import torch

import manifold_steer as ms
from manifold_steer.concepts.templates import filled
from manifold_steer.manifolds.cues import find_cues

NOUNS = ["forest", "butter", "hammer", "apple", "piano", "doctor", "bread", "pencil"]


def cues_of(templates, values=NOUNS, encode=str):
    prompts = [encode(filled(t, values, i)) for t in templates for i in range(len(values))]
    return find_cues(prompts, torch.arange(len(values)).repeat(len(templates)), len(values))


def test_prompts_that_name_one_value_are_preferred():
    cues = cues_of(["After {x} comes", "The list is {w}, {x},", "The {x} and"])
    assert cues.kept.tolist() == [True] * 8 + [False] * 8 + [True] * 8
    assert cues.sets.tolist() == [0] * 8


@pytest.mark.parametrize(
    ("template", "values", "encode"),
    [
        ("Not {x} but {value}", NOUNS, str),
        ("{x} means {value}", NOUNS, str.capitalize),
        ("不是{x}而是{value}", list("山水火木金土日月"), str),
        ("{x}{value}", list("🍎🍌🍒🍇🍉🍋🍑🥝"), str),
        ("{x}{value}", list("abcdefgh"), lambda text: list(text.encode())),
        ("{x}{value}", list("abcdefgh"), lambda text: torch.tensor(list(text.encode()))),
    ],
)
def test_neighbours_that_share_a_word_are_parted(template, values, encode):
    assert cues_of([template], values, encode).sets.tolist() == [0, 1] * 4


def test_a_prompt_that_lists_every_value_leaves_none_to_compare():
    cues = cues_of([f"Order: {', '.join(NOUNS)}. After {{x}} comes"])
    assert cues.sets.tolist() == list(range(8))


def test_letters_are_compared_three_apart():
    letters = ms.concepts.letters()
    space, nodes = letters.nodes()
    cues = find_cues([prompt for prompt, _ in letters.examples], nodes, len(space.values))
    assert cues.kept.all() and cues.sets.tolist() == [0, 1, 2] * 8


def test_inputs_without_words_have_no_cues():
    cues = find_cues(list(torch.ones(6, 3)), torch.tensor([0, 1, 2] * 2), 3)
    assert cues.kept.all() and not cues.sets.any()
