"""Concepts from files, as people really save them."""

import json

import pytest

import manifold_steer as ms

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
    "array.json": json.dumps([{"prompt": x, "value": v, "id": 1} for x, v in ROWS], indent=2),
    "columns.json": json.dumps({"texts": [x for x, _ in ROWS], "labels": SIZES * 2}),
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


def read(tmp_path, name, content, **options):
    (tmp_path / name).write_text(content, encoding="latin-1")
    return ms.Concept.read(tmp_path / name, **options)


def rows_of(labels, copies=2, separator=","):
    rows = [f"{'o' * (i + 1)} {label}{separator}{label}" for i in range(copies) for label in labels]
    return "\n".join([f"prompt{separator}value", *rows])


def places(concept):
    space, _ = concept.nodes()
    return dict(zip(space.values, space.coordinates.squeeze(1).tolist(), strict=True))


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
    ("ordered", "shape"),
    [
        ("Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec", "circle"),
        ("Monday Tuesday Wednesday Thursday Friday", "line"),
        ("november december january february", "line"),
        ("8 9 10 11", "line"),
    ],
)
@pytest.mark.parametrize("with_templates", [False, True])
def test_labels_sorted_as_text_get_their_own_order(tmp_path, ordered, shape, with_templates):
    labels = sorted(ordered.split())
    templates = "template,value\n{value} is" + "".join(f",{label}\n" for label in labels)
    concept = read(tmp_path, "c.csv", templates if with_templates else rows_of(labels))
    assert list(map(str, places(concept))) == ordered.split()
    assert concept.domain.kinds == (shape,)


@pytest.mark.parametrize("labels", [["10", "9", "8", "7"], ["May", "April", "March", "February"]])
def test_a_countdown_keeps_its_order(tmp_path, labels):
    concept = read(
        tmp_path, "c.csv", "template,value\nAfter {x}" + "".join(f",{x}\n" for x in labels)
    )
    assert concept.examples[0][0] == f"After {labels[0]}"
    assert str(concept.examples[0][1]) == labels[1]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("[3.8, 3.9, 3.10, 3.11]", {"3.8": 0, "3.9": 1, "3.10": 2, "3.11": 3}),
        ("['00', '06', '12', '13']", {"00": 0, "06": 6, "12": 12, "13": 13}),
        ("[0.50, 1.00, 2.50]", {"0.50": 0.5, "1.00": 1, "2.50": 2.5}),
        ("[0.25, 0.5, 2]", {0.25: 0.25, 0.5: 0.5, 2: 2}),
    ],
)
def test_numbers_stay_as_they_were_typed(tmp_path, typed, expected):
    concept = read(tmp_path, "c.yaml", f"values: {typed}\ntemplates: ['At {{value}}']")
    assert places(concept) == expected
    assert concept.examples == [(f"At {value}", value) for value in expected]


def test_in_rows_a_padded_number_stays_but_a_tables_float_does_not(tmp_path):
    assert places(read(tmp_path, "c.csv", rows_of(["10", "08", "09"]))) == {
        "08": 8,
        "09": 9,
        "10": 10,
    }
    assert read(tmp_path, "c.csv", rows_of(["2.0", "1.0"])).examples[0] == ("o 2.0", 2)


def test_accents_and_thousands_marks_make_no_difference(tmp_path):
    (path := tmp_path / "c.csv").write_text(rows_of(["e\u0301te\u0301", "hiver"]), "utf-8")
    assert ms.Concept.read(path).examples[0] == ("o \xe9t\xe9", "\xe9t\xe9")
    german = read(tmp_path, "c.csv", rows_of(["0,5", "1.500"], separator=";"))
    assert places(german) == {0.5: 0.5, 1500: 1500}


def test_a_yaml_block_does_not_end_in_a_line_break(tmp_path):
    text = (
        'values: [a, b]\ntemplates:\n- >\n  So\n  {value}\n- |\n  Q: {value}\n  A:\n- "{value}\\n"'
    )
    concept = read(tmp_path, "c.yaml", text)
    assert [x for x, _ in concept.examples + concept.held_out][::2] == ["So a", "Q: a\nA:", "a\n"]


HEAT = {"cold": 0, "cool": 10, "hot": 40}
TOWNS = {"Ayr": [55.5, -4.6], "Ely": [52.4, 0.3], "Rye": [50.9, 0.7]}
TOWN_ROWS = "".join(f"{i} {town},{town},{x},{y}\n" for i in "AB" for town, (x, y) in TOWNS.items())


@pytest.mark.parametrize(
    ("name", "text", "options", "expected"),
    [
        ("c.csv", "prompt,value,coordinates\nx,hot,40\ny,cold,0\nz,cool,10", {}, HEAT),
        (
            "c.yaml",
            "values: [cold, cool, hot]\ncoordinate: [0, 10, 40]\ntemplates: '{value}'",
            {},
            HEAT,
        ),
        (
            "c.json",
            json.dumps({"values": [*TOWNS], "coordinates": TOWNS, "templates": ["{value}"]}),
            {},
            TOWNS,
        ),
        ("c.json", json.dumps({"coordinates": TOWNS, "templates": ["{value}"]}), {}, TOWNS),
        ("c.csv", "prompt,value,lat,lon\n" + TOWN_ROWS, {}, TOWNS),
        ("c.csv", "prompt,value,north,east\n" + TOWN_ROWS, {"axes": ["north", "east"]}, TOWNS),
        (
            "c.csv",
            "prompt,value,north,east\n" + TOWN_ROWS,
            {"axes": []},
            {"Ayr": 0, "Ely": 1, "Rye": 2},
        ),
        (
            "c.csv",
            "prompt,value,coordinate\n" + "".join(f'x,{t},"{p}"\n' for t, p in TOWNS.items()),
            {},
            TOWNS,
        ),
    ],
)
def test_a_file_gives_coordinates(tmp_path, name, text, options, expected):
    assert places(read(tmp_path, name, text, **options)) == expected


def test_a_file_can_say_all_that_python_can(tmp_path):
    concept = ms.concepts.weekday_steps()
    space, _ = concept.nodes()

    def rows(examples, groups):
        return [
            {"prompt": x, "value": v, "group": g}
            for (x, v), g in zip(examples, groups, strict=True)
        ]

    document = {
        "name": concept.name,
        "domain": ["circle", "line"],
        "period": [7, None],
        "axes": concept.axes,
        "values": concept.values,
        "coordinates": space.coordinates.tolist(),
        "answers": [concept.answers[value] for value in concept.values],
        "examples": rows(concept.examples, concept.groups),
        "held_out": rows(concept.held_out, concept.held_out_groups),
        "position": [-2, "[[after]]"],
        "about": {"horizon": 3, "unit": "3", "exact": True},
    }
    for name in ("c.json", "c.yaml"):
        same = read(tmp_path, name, json.dumps(document))
        expected = vars(concept) | {key: document[key] for key in ("position", "about")}
        assert vars(same) | {"_space": None} == expected | {"_space": None}
        assert places(same) == places(concept)


@pytest.mark.parametrize(
    ("typed", "position"),
    [
        ("-2", -2),
        ("Marked", "marked"),
        ("[[May]]", "[[May]]"),
        ("[1, -1]", [1, -1]),
        ("all", "all"),
    ],
)
def test_a_position_has_one_grammar_in_every_format(tmp_path, typed, position):
    as_yaml = f"values: [a, b]\ntemplates: ['{{value}}']\nposition: {typed}"
    as_csv = f'prompt,value,position\nx,a,"{typed}"\ny,b,'
    assert read(tmp_path, "c.yaml", as_yaml).position == position
    assert read(tmp_path, "c.csv", as_csv).position == position


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "c.yaml",
            "values: [a, b]\nheld_out: ['A {value}']\ntemplates: ['B {value}', 'C {value}']",
        ),
        ("c.csv", "template,value,held out\nA {value},a,yes\nB {value},b,\nC {value},,no"),
        ("c.csv", "prompt,value,split\nA a,a,test\nA b,b,test\nB a,a,train\nB b,b,train"),
    ],
)
def test_a_file_says_what_is_held_out(tmp_path, name, text):
    assert read(tmp_path, name, text).held_out == [("A a", "a"), ("A b", "b")]


REVIEWS = [f"Review {i}, of a film." for i in range(30)]
STARS = [1 + i % 3 for i in range(30)]


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("text,stars,id", {}),
        ("review,stars,label", {"text": "Review", "value": "stars"}),
        ("body,label,text", {"text": "body"}),
    ],
)
def test_rated_texts_are_read_as_from_texts_takes_them(tmp_path, header, options):
    rows = [f'"{review}",{stars},x' for review, stars in zip(REVIEWS, STARS, strict=True)]
    concept = read(tmp_path, "c.csv", "\n".join([header, *rows]), kind="texts", **options)
    expected = ms.Concept.from_texts(REVIEWS, STARS)
    assert (concept.kind, concept.values) == ("texts", [1, 2, 3])
    assert (concept.examples, concept.held_out) == (expected.examples, expected.held_out)


def test_labels_of_texts_need_an_order_or_to_be_categories(tmp_path):
    text = rows_of(["mid", "low", "high"])
    with pytest.raises(ValueError, match="order is unknown"):
        read(tmp_path, "c.csv", text, kind="texts")
    assert read(tmp_path, "c.csv", text, kind="texts", domain="categories").categorical
    ordered = ["low", "mid", "high"]
    assert read(tmp_path, "c.csv", text, kind="texts", values=ordered).values == ordered
    by_value = "kind: texts\ntexts:\n  low: [a, b]\n  mid: [c, d]\n  high: [e, f]"
    assert read(tmp_path, "c.yaml", by_value).values == ordered


def test_texts_rated_on_two_axes_make_a_plane(tmp_path):
    rows = [f"Text {x}{y},{x}.5,{y}" for x in range(6) for y in range(6)]
    concept = read(tmp_path, "c.csv", "\n".join(["text,valence,arousal", *rows]), kind="texts")
    assert concept.axes == ("valence", "arousal") and ("Text 00", (0.5, 0)) in concept.examples


def test_chats_and_pairs_are_texts(tmp_path):
    def chat(reply):
        return [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": reply}]

    lines = [json.dumps({"messages": chat(reply), "label": i}) for i, reply in enumerate("AB")]
    chats = read(tmp_path, "c.jsonl", "\n".join(lines))
    assert (chats.kind, chats.examples) == ("texts", [(chat("A"), 0), (chat("B"), 1)])

    pair = {
        "question": "Well?",
        "answer_matching_behavior": "A",
        "answer_not_matching_behavior": "B",
    }
    assert (
        read(tmp_path, "c.json", json.dumps([pair])).examples
        == ms.Concept.from_pairs([pair]).examples
    )
    assert places(read(tmp_path, "c.csv", "positive,negative\nA,B")) == {
        "negative": -1,
        "positive": 1,
    }


MONTHS = ms.concepts.months().values
ALIASES = "notes:\n- &a0 [x]\n" + "".join(f"- &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12))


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
        ("c.yaml", "domian: circle", "'domian' is not a key.*Did you mean 'domain'"),
        ("c.csv", "prompt,value,positon\nx,a,1\ny,b,1", "Did you mean 'position'"),
        ("c.jsonl", '{"prompt": "x", "value": 1}\n{"prompt": "y", "vaule": 2}', "line 2.*'value'"),
        ("c.yaml", "values: [a, b]\nvalues: [c, d]", "'values' is given twice"),
        ("c.json", '[{"prompt": "x", "prompt": "y"}]', "'prompt' is given twice"),
        ("c.yaml", "template: a {x}\ntemplates: ['b {x}']", "template a second time"),
        ("c.yaml", "values: [a, b]\ntemplates: ['{x}']\nposition: middle", "not 'middle'"),
        ("c.yaml", "values: [a, b]\ntemplates: ['{x}']\ncoordinates: [1]", "an item for each"),
        ("c.yaml", "values: [a, b]\ntemplates: ['{x}']\nanswers: {c: d}", "not one of the values"),
        ("c.csv", rows_of([*MONTHS, "Febuary"]), "'Febuary' is not a month"),
        ("c.csv", rows_of([*MONTHS, "Jan"]), "'January' and 'Jan' are the same month"),
        ("c.csv", rows_of(SIZES, 5) + "\nx,meduim", "'meduim' is in only 1 of the rows"),
        ("c.csv", rows_of(["500", "1.250"], separator=";"), "'1.250' could be for thousands"),
        ("c.csv", rows_of(["500", "1.250"]), "'1.250' could be for thousands"),
        ("c.csv", rows_of(["3.9", "3.10"]), "before or after '3.9'"),
        ("c.csv", "prompt,value,north,east\n" + TOWN_ROWS, "look like coordinates"),
        ("c.csv", "prompt,value,lat,lon\n" + TOWN_ROWS + "C,Ayr,n/a,1", "line 8: a coordinate"),
        ("c.csv", "prompt,value\nx,1\ny,2\nTotal,3", "'Total' in line 4 is a summary"),
        ("c.csv", "text,stars\nGood,5\nBad,1", r"Name one of \['stars'\] with value="),
        ("c.yaml", "values: " + "[" * 5000 + "]" * 5000, "nested more than"),
        ("c.json", "[" * 5000 + "]" * 5000, "nested more than"),
        ("c.yaml", ALIASES, "aliases"),
    ],
    ids=lambda argument: argument[:30],
)
def test_an_unclear_file_names_the_cause(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(tmp_path, name, text)


def test_a_share_is_not_taken_for_held_out_pairs():
    with pytest.raises(ValueError, match="To have some held out"):
        ms.Concept([("a", 1), ("b", 2)], held_out=0.2)
