"""Which prompts and values the fit finds free of shared cue words."""

import pytest
import torch

import manifold_steer as ms
from manifold_steer.concepts.templates import filled
from manifold_steer.manifolds.cues import find_cues

NOUNS = ["forest", "butter", "hammer", "apple", "piano", "doctor", "bread", "pencil"]


def cues_of(templates, values=NOUNS, encode=str):
    prompts = [encode(filled(t, values, i)) for t in templates for i in range(len(values))]
    nodes = torch.arange(len(values)).repeat(len(templates))
    return find_cues(prompts, nodes, len(values), [i // len(values) for i in range(len(prompts))])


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
    cues = find_cues(
        [prompt for prompt, _ in letters.examples], nodes, len(space.values), letters.groups
    )
    assert cues.kept.all() and cues.sets.tolist() == [0, 1, 2] * 8


def test_a_template_that_some_values_lack_is_set_aside():
    prompts = [f"From {noun} to" for noun in NOUNS] + [f"And then {noun}" for noun in NOUNS[4:]]
    cues = find_cues(prompts, torch.tensor([*range(8), *range(4, 8)]), 8, [0] * 8 + [1] * 4)
    assert cues.kept.tolist() == [True] * 8 + [False] * 4 and not cues.sets.any()


def test_inputs_without_words_have_no_cues():
    cues = find_cues(list(torch.ones(6, 3)), torch.tensor([0, 1, 2] * 2), 3, range(6))
    assert cues.kept.all() and not cues.sets.any()
