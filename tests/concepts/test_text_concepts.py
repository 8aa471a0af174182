"""Concepts that whole texts show."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import manifold_steer as ms

TEXTS = [f"Text number {i}." for i in range(100)]


def labels_of(examples):
    return [label for _, label in examples]


def chat(question, reply):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]


def test_a_fifth_of_each_value_is_held_out_by_the_seed():
    stars = [5] * 60 + [1] * 30 + [3] * 7 + [2] * 2 + [4]
    concept = ms.Concept.from_texts(pd.Series(TEXTS), np.array(stars))
    assert (concept.kind, concept.values) == ("texts", [1, 2, 3, 4, 5])
    assert Counter(labels_of(concept.held_out)) == {5: 12, 1: 6, 3: 1, 2: 1}
    assert sorted(concept.examples + concept.held_out) == sorted(zip(TEXTS, stars, strict=True))
    assert concept.held_out == ms.Concept.from_texts(TEXTS, stars).held_out
    assert concept.held_out != ms.Concept.from_texts(TEXTS, stars, seed=1).held_out


def test_no_text_or_group_is_on_both_sides():
    stars = [i % 2 for i in range(100)]
    repeated = ms.Concept.from_texts(TEXTS * 2, stars * 2)
    assert len(repeated.held_out) == 40
    assert not dict(repeated.examples).keys() & dict(repeated.held_out).keys()

    by_author = ms.Concept.from_texts(TEXTS, stars, groups=[i // 10 for i in range(100)])
    assert set(Counter(TEXTS.index(text) // 10 for text, _ in by_author.held_out).values()) == {10}

    flags = [False, False, True, True]
    chosen = ms.Concept.from_texts(["a", "b", "c", "a"], [0, 1, 0, 0], held_out=flags)
    assert chosen.held_out == [("c", 0)]


def test_continuous_ratings_are_binned_and_held_out_across_their_range():
    concept = ms.Concept.from_texts(TEXTS, np.linspace(0, 1, 100))
    space, _ = concept.nodes()
    assert concept.values is None and space.continuous and len(space.values) == 3
    assert np.histogram(labels_of(concept.held_out), 4, (0, 1))[0].tolist() == [5, 5, 5, 5]


def test_categories_are_all_equally_far_apart():
    languages = ["English", "French", "German", "Polish"]
    concept = ms.Concept.from_texts(TEXTS, languages * 25, domain="categories")
    space, _ = concept.nodes()
    assert concept.categorical and space.categorical and concept.values == languages
    torch.testing.assert_close(torch.pdist(space.coordinates), torch.ones(6).double())
    assert not ms.Concept.from_texts(TEXTS, languages * 25, languages).categorical


def test_two_numbers_make_a_plane():
    moods = {"calm": (1, -1), "elated": (1, 1), "angry": (-1, 1), "sad": (-1, -1)}
    for options in (
        {"labels": [*moods] * 25, "coordinates": moods},
        {"labels": [*moods.values()] * 25},
    ):
        space, _ = ms.Concept.from_texts(TEXTS, **options).nodes()
        assert space.domain.kinds == ("line", "line")
        assert set(map(tuple, space.coordinates.tolist())) == set(moods.values())


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda good, bad: (good, bad), str),
        (lambda good, bad: SimpleNamespace(positive=good, negative=bad), str),
        (lambda good, bad: SimpleNamespace(positive_str=good, negative_str=bad), str),
        (
            lambda good, bad: {
                "question": "Well?",
                "answer_matching_behavior": good,
                "answer_not_matching_behavior": bad,
            },
            lambda reply: chat("Well?", reply),
        ),
        (
            lambda good, bad: {"prompt": "Well?", "chosen": chat("Well?", good), "rejected": bad},
            lambda reply: chat("Well?", reply),
        ),
    ],
)
def test_contrastive_pairs_are_held_out_whole(make, text):
    concept = ms.Concept.from_pairs([make(f"good {i}", f"bad {i}") for i in range(10)])
    assert concept.nodes()[0].coordinate("negative") == -1
    for example in [(text("good 0"), "positive"), (text("bad 0"), "negative")]:
        assert example in concept.examples + concept.held_out
    assert concept.held_out_groups == [0, 0, 1, 1]


def test_system_prompts_write_the_texts_and_are_then_left_out():
    def writer(chats):
        return [f"{system['content']} {user['content']}" for system, user in chats]

    def pipeline(chats):
        return [
            [{"generated_text": [*asked, {"role": "assistant", "content": reply}]}]
            for asked, reply in zip(chats, writer(chats), strict=True)
        ]

    tones = {"curt": "Be curt.", "plain": "Be plain.", "warm": "Be warm."}
    for write in (writer, pipeline):
        concept = ms.Concept.from_system_prompts(tones, TEXTS[:5], write)
        assert concept.values == list(tones) and concept.instructions == tones
        (question,) = {asked[0]["content"] for asked, _ in concept.held_out}
        assert concept.held_out[2] == (chat(question, f"Be warm. {question}"), "warm")


@pytest.mark.parametrize(
    ("texts", "labels", "options", "message"),
    [
        ("one text", [1], {}, "not one string"),
        (["a", "b"], [1], {}, "2 texts and 1 labels"),
        (["a", " "], [1, 2], {}, "Text 1 is empty"),
        (["a", float("nan")], [1, 2], {}, "Text 1 is nan"),
        (["a", "b"], [1, float("nan")], {}, "Text 1 has no label"),
        (["a", [{"content": "b"}]], [1, 2], {}, '"role"'),
        (["a", "b", "c"], ["low", "high", "mid"], {}, "order is unknown"),
        (["a", "b"], [1, 2], {"held_out": 20}, "share from 0 up to 1"),
        (["a", "b"], [1, 2], {"held_out": ["train", "test"]}, "True or False"),
        (["a", "b"], [1, 2], {"domain": "categories", "period": 2}, "no period"),
    ],
)
def test_bad_texts_name_the_cause(texts, labels, options, message):
    with pytest.raises(ValueError, match=message):
        ms.Concept.from_texts(texts, labels, **options)
