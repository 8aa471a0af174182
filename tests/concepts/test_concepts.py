from itertools import pairwise

import pytest

import manifold_steer as ms
from manifold_steer.concepts.templates import blanker

ABC = [("x", "a"), ("y", "b"), ("z", "c")]


@pytest.mark.parametrize("prompts", ["successor", "paper"])
@pytest.mark.parametrize(
    ("name", "size"), [("weekdays", 49), ("months", 84), ("letters", 48), ("ages", 909)]
)
def test_no_template_is_on_both_sides(name, size, prompts):
    concept = getattr(ms.concepts, name)(prompts)
    fitted, held = ({x for x, _ in side} for side in (concept.examples, concept.held_out))
    assert held and not fitted & held
    if prompts == "paper":
        assert len(fitted | held) == size
    else:
        blank = blanker([*concept.values, "B"])
        assert not set(map(blank, fitted)) & set(map(blank, held))
        assert len(set(concept.groups)) == 15 and len(set(concept.held_out_groups)) == 5


def test_an_examples_value_is_its_right_answer():
    assert ("This month is December. Next month is", "January") in ms.concepts.months().examples
    assert ("This month is [[May]]. Next month is", "June") in ms.concepts.months(
        marked=True
    ).examples
    assert {("A B", "C"), ("A B C", "D")} <= set(ms.concepts.letters().examples)
    assert ("Q: What day is two days after Sunday?\nA:", "Tuesday") in ms.concepts.weekdays(
        "paper"
    ).examples
    assert (
        "Q: What day is sixteen days after Monday?\nA:",
        ("Wednesday", "16–20"),
    ) in ms.concepts.weekday_steps().examples


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ABC, "abcd"), "'d' has no examples"),
        ((ABC, "abca"), "'a' is listed twice"),
        ((ABC, set("abc")), "no order"),
        ((ABC, "ab"), "Unknown value 'c'"),
        ((ABC[:2], "ab", "circle"), "at least 3 values"),
        ((ABC,), "'a' is not a number"),
        ((ABC, "abc", "ring"), "Unknown domain"),
        ((ABC, "abc", ("line", "line")), "needs `coordinates`"),
        (
            (ABC, "abc", ("line", "line"), None, {"a": (0, 0), "b": (1, 1), "c": (2, 2)}),
            "collinear",
        ),
        ((ABC, "abc", "line", None, {"a": 0, "b": 1, "c": 1}), "'b' and 'c' sit at the same"),
        (([("x", 1.0), ("y", float("nan"))],), "finite number"),
        (([("x", 1.0), ("y", 2.0)], None, "circle"), "needs a positive period"),
        ((["just a prompt"],), "pair"),
    ],
)
def test_a_bad_concept_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        ms.Concept(*arguments)


def test_numbers_are_their_own_coordinates_and_one_more_step_closes_a_circle():
    space, _ = ms.Concept(
        [("x", v) for v in (0, 90, 180, 270)], [0, 90, 180, 270], "circle"
    ).nodes()
    assert space.domain.periods == (360,) and space.coordinate(90) == 90


@pytest.mark.parametrize("make", [ms.concepts.grid, ms.concepts.cylinder, ms.concepts.torus])
def test_walks_are_seeded_follow_edges_and_never_step_back(make):
    concept = make(4, 5, length=200)
    space, _ = concept.nodes()
    walk = concept.held_out[0][0].split()
    assert len(walk) == 200 and all(a != b for a, b in zip(walk, walk[2:], strict=False))
    assert all(
        space.domain.distance(space.coordinate(a), space.coordinate(b)) == 1
        for a, b in pairwise(walk)
    )
    assert (
        sum(map(len, concept.answers.values()))
        == {"grid": 62, "cylinder": 70, "torus": 80}[concept.name]
    )
    assert (
        make(4, 5, length=200).held_out
        == concept.held_out
        != make(4, 5, length=200, seed=1).held_out
    )
