import json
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


SIZES = ["small", "medium", "large"]
TEMPLATES = [" Size: {value}, or ", 'It is "{value}"; so']
ROWS = [(t.replace("{value}", v), v) for t in TEMPLATES for v in SIZES]


def table(separator=",", header=("prompt", "value"), end="\n"):
    rows = [('"' + prompt.replace('"', '""') + '"', value) for prompt, value in ROWS]
    return end.join(separator.join(row) for row in [header, *rows]) + end


FILES = {
    "clean.csv": table(),
    "semicolons.csv": "\ufeffsep=;\r\n" + table(";", ("Prompt", "VALUE"), "\r\n"),
    "case.csv": table().replace('so",large', 'so",LARGE.'),
    "tabs.tsv": table("\t"),
    "title.csv": "My prompts, by value,\n,\n" + table().replace("\n", ",\n\n,,\n"),
    "spaced.CSV": table(", "),
    "rows.jsonl": "\n\n".join(json.dumps({"Prompt": x, "value": v}) for x, v in ROWS),
    "rows.yaml": "".join(f"- prompt: {json.dumps(x)}\n  value: {v}\n" for x, v in ROWS),
    "templates.csv": 'template,value\n" Size: {value}, or ",small\n'
    '"It is ""{value}""; so",medium\n,large\n',
    "templates.jsonl": json.dumps({"templates": TEMPLATES, "values": SIZES}),
    "templates.yml": f"templates: {json.dumps(TEMPLATES)}\nvalues: [small, medium, large]\n",
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_a_file_gives_the_same_concept(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name].encode())
    concept = ms.Concept.read(tmp_path / name)
    assert (concept.examples, concept.held_out, concept.values) == (ROWS[:3], ROWS[3:], SIZES)


def read(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="latin-1")
    return ms.Concept.read(tmp_path / name)


def test_words_that_yaml_would_change_stay_text(tmp_path):
    concept = read(
        tmp_path, "c.yaml", "domain: Circle\nvalues: [no, maybe, yes]\ntemplates: ['After {x} {0}']"
    )
    assert concept.examples[0] == ("After yes {0}", "no") and concept.domain.periods == (3,)


@pytest.mark.parametrize("values", [list("wxyz"), [1, 2, 3, 4]])
def test_rows_that_cycle_through_the_values_hold_out_some_of_each(tmp_path, values):
    rows = "".join(f"{'o' * (i + 1)},{value}\n" for i, value in enumerate(values * 4))
    concept = read(tmp_path, "c.csv", f"prompt,value\n{rows}")
    assert [value for _, value in concept.held_out] == values


def test_sorted_rows_keep_the_order_of_weekdays_and_of_numbers(tmp_path):
    days = ms.concepts.weekdays().values
    concept = read(
        tmp_path, "c.csv", "prompt,value\n" + "".join(f"on {d},{d}\n" for d in sorted(days))
    )
    assert concept.values == days and concept.domain.kinds == ("circle",)
    numbers = read(tmp_path, "n.csv", "prompt;value\na;10\na;1,5\na;2\n")
    assert numbers.nodes()[0].values == (1.5, 2, 10)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.csv", "a,b\n1,2", "no header"),
        ("c.csv", "prompt,value\nWell, then,a\nx,b", "line 2 has more cells"),
        ("c.csv", "prompt,value\nx,a\ny,b\nz,", "line 4 has no value"),
        ("c.csv", 'prompt,value\n"x,a\ny,b', "not valid CSV"),
        ("c.csv", "prompt,value\nx,1\ny,2\nz,n/a", "'n/a' is not"),
        ("c.csv", "prompt;value\nx;1,250\ny;3", "thousands or decimals"),
        ("c.csv", "prompt,value\ncafé,a", "not UTF-8"),
        ("c.jsonl", '{"prompt": "x", "value": 1}\n{"prompt"', "line 2"),
        ("c.yaml", "values: [a, b]\ntemplates: [no slot]", "has no placeholder"),
        ("c.yaml", "values: !!python/object/apply:os.getcwd []", "needs prompts or templates"),
        ("c.yaml", "values: [a, b, c, b]\ntemplates: ['{x}']", "'b' is listed twice"),
        ("c.csv", "prompt,value,order\nx,a,1\ny,b,2\nz,a,3", "line 4 puts 'a' at the coordinate 3"),
        ("c.xlsx", "", "must end in"),
    ],
)
def test_an_unclear_file_names_the_cause(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(tmp_path, name, text)
