"""Fitting, steering and saving, on small models."""

import math
from pathlib import Path

import pandas as pd
import pytest
import torch
import toy
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import manifold_steer as ms
from manifold_steer_adapters.language.answers import AnswerTree


def test_shapes_and_coordinates(tiny, days):
    run = ms.steer(tiny, days, "Today is", "Saturday", 1.5, waypoints=8)
    assert run.probs.shape == (1, 8, 8) and run.points.shape == (8, 32)
    assert_close(run.probs.sum(-1), torch.ones(1, 8))
    assert run.coordinates.tolist() == [5, 5.5, 6, 6.5, 0, 0.5, 1, 1.5]
    assert_close(run.points[0], days.point("Saturday"))
    assert_close(days.locate(run.points[1:4]), run.coordinates[1:4], atol=1e-4, rtol=0)
    back = ms.steer(
        tiny, days, "Today is", "Saturday", "Sunday", waypoints=7, direction="decreasing"
    )
    assert back.coordinates.tolist() == [5, 4, 3, 2, 1, 0, 6]


def test_a_repeated_point_runs_once(tiny, days):
    def rows(pairs):
        seen = []
        with tiny.model.lm_head.register_forward_hook(lambda m, a, out: seen.append(out.shape[1])):
            ms.compare(tiny, days, ["Today is"], paths=["linear"], pairs=pairs, waypoints=10)
        return max(seen)

    assert rows([(0, 3), (3, 0)]) == 10
    assert rows([(0, 3), (3, 5)]) == 19


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "Mondy"}, "Unknown value 'Mondy'. Did you mean 'Monday'"),
        ({"start": math.nan}, "finite number"),
        ({"end": [1, 2]}, "1 inputs, but 2 ends"),
        ({"path": "curved"}, "Unknown path 'curved'"),
        ({"write": "add"}, "Unknown write 'add'"),
        ({"waypoints": 1}, "at least 2"),
        ({"waypoints": 10**7}, "limit is 10,000"),
        ({"inputs": []}, "no inputs"),
        ({"inputs": ["Today " * 300]}, "'Today Today.*and the model takes 256"),
        ({"inputs": [[5, 10**6]]}, "ids outside"),
        ({"inputs": [[0.5]]}, "text or token ids"),
        ({"inputs": {"prompt": ["Today is"]}}, "inputs are a dict"),
        ({"inputs": pd.DataFrame({"prompt": ["Today is"]})}, "inputs are a DataFrame"),
        ({"end": 7, "direction": "increasing"}, "would not move"),
        ({"position": 7}, "no position 7"),
        ({"position": "marked"}, "Mark one word"),
        ({"axis": "row"}, "Unknown axis 'row'"),
        ({"direction": "left"}, "Unknown direction"),
    ],
)
def test_bad_input_names_the_cause(tiny, days, options, message):
    with pytest.raises(ValueError, match=message):
        ms.steer(tiny, days, **{"inputs": ["Today is"], "start": 0, "end": 3} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, days: ms.steering(m, days, 0, positions=[]).__enter__(), "positions is empty"),
        (lambda m, days: ms.scan(m, ms.concepts.weekdays(), layers=[]), "list of layers is empty"),
        (lambda m, days: ms.compare(m, days, pairs=(0, 3)), "list of .start, end."),
        (lambda m, days: ms.Pullback(steps=0), "steps must be"),
        (lambda m, days: ms.wrap(m.model, "gpt2"), "the tokenizer itself"),
        (lambda m, days: ms.wrap(m.model, device="cpu"), "takes no device"),
        (lambda m, days: ms.wrap(torch.compile(m.model, backend="eager")), "compiled model"),
        (lambda m, days: ms.wrap(__file__), "is a file"),
    ],
)
def test_a_bad_option_names_the_cause(tiny, days, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(tiny, days)


def test_one_pullback_serves_as_the_paths(tiny, days):
    result = ms.compare(tiny, days, "Today is", paths=ms.Pullback(steps=1), pairs=1, waypoints=3)
    assert list(result.scores) == ["pullback"]


def test_every_generated_token_needs_the_shift_write(tiny, days):
    with (
        pytest.raises(ValueError, match="shift"),
        ms.steering(tiny, days, 0, positions="generated", write="full"),
    ):
        pass


def test_no_token_counts_for_two_values():
    tree = AnswerTree(["A", "a", "B"], lambda text: (ord(text.strip()),))
    assert_close(
        tree.outputs(torch.full((1, 128), 1 / 128).log())["behavior"][:3] * 128,
        torch.tensor([1.0, 1, 2]),
    )
    with pytest.raises(ValueError, match="'x' and 'y' have the same tokens"):
        AnswerTree(["x", "y"], lambda text: (0,))


def test_one_pass_over_a_walk_gives_each_prefixs_activation(tiny):
    words = ms.concepts.weekdays().values
    concept = ms.concepts.grid(2, 3, walks=3, length=40, words=["Qzx", *words])
    rows = []
    with tiny.model.transformer.wte.register_forward_hook(lambda m, a, out: rows.append(len(out))):
        manifold = ms.fit(tiny, concept, 1)
    assert sum(rows) == 3 and manifold.values == words[:6]
    prefixes = [
        x for x, value in concept.for_vocabulary(tiny.is_token).examples if value == "Monday"
    ]
    states = [
        tiny.model(torch.tensor(tiny.tokens(x)), output_hidden_states=True).hidden_states[2][0, -1]
        for x in prefixes
    ]
    assert_close(manifold.centroids[0], torch.stack(states).mean(0), atol=1e-4, rtol=1e-4)


def test_the_weekday_cylinder_reads_out_weekdays(tiny):
    manifold = ms.fit(tiny, ms.concepts.weekday_steps(), 1)
    run = ms.steer(
        tiny, manifold, ["Today is"], 0, 3, axis="step", coordinates=("Friday", "1–5"), waypoints=4
    )
    assert run.probs.shape == (1, 4, 8) and run.coordinates.tolist() == [
        [4, step] for step in range(4)
    ]


def test_very_many_noisy_labels_are_binned_and_smoothed():
    model, _ = toy.world()
    generator = torch.Generator().manual_seed(0)
    u = 10 * torch.rand(3000, 1, generator=generator)
    clean = torch.nn.functional.pad(toy.features(u, [10]), (0, 2))
    noisy = clean + 0.3 * torch.randn(clean.shape, generator=generator)
    manifold = ms.fit(
        model, ms.Concept(zip(noisy, u[:, 0], strict=True), domain="circle", period=10), 1
    )
    assert len(manifold.values) == 256
    assert (manifold.point(u[:, 0]) - clean).std() < 0.03


def test_angle_coordinates_follow_the_centroids_or_refuse():
    model, concept = toy.world()
    ring = [(x * torch.tensor([1, 1, 1, 1, 0, 0]), value) for x, value in concept.examples]
    angles = ms.fit(
        model, ms.Concept(ring, concept.values, "circle"), 1, angles=True
    ).space.coordinates
    assert_close(angles[:, 0].float(), torch.arange(10) * math.tau / 10, atol=0.05, rtol=0)
    swapped = [concept.values[i] for i in (0, 2, 1, *range(3, 10))]
    with pytest.raises(ValueError, match="scramble the order"):
        ms.fit(model, ms.Concept(ring, swapped, "circle"), 1, angles=True)


@pytest.fixture
def file(days, tmp_path):
    return days.save(tmp_path / "days.safetensors")


def test_a_file_records_what_it_came_from(file, days):
    loaded = ms.load(file)
    assert (loaded.name, loaded.layer, loaded.values, loaded.held_out) == (
        "weekdays",
        1,
        days.values,
        days.held_out,
    )
    assert {"model", "tokenizer", "start token", "weights"} <= loaded.provenance.facts.keys()


def test_a_file_of_format_version_1_opens():
    manifold = ms.load(Path(__file__).parents[1] / "data/625c321/toy.safetensors")
    model, concept = toy.world()
    assert_close(manifold.point(2.5), ms.fit(model, concept, 1).point(2.5), atol=1e-4, rtol=0)
    assert ms.compare(model, manifold).claims_geometry


def newer(file):
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata() | {"version": "99"}
    save_file({k: x.clone() for k, x in load_file(file).items()}, file, metadata)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: f.write_bytes(f.read_bytes()[:-100]), "damaged"),
        (lambda f: f.write_bytes(f.read_bytes()[:-9] + b"different"), "checksum"),
        (lambda f: torch.save({"a": 1}, f), "not a saved manifold"),
        (lambda f: save_file({"a": torch.ones(1)}, f), "not a saved manifold"),
        (newer, "version 99"),
    ],
)
def test_a_bad_file_names_the_cause(file, damage, message):
    damage(file)
    with pytest.raises(ValueError, match=message):
        ms.load(file)


def test_an_interrupted_save_leaves_the_old_file(file, days, monkeypatch):
    before, write = file.read_bytes(), Path.write_bytes

    def interrupted(path, content):
        write(path, content[:100])
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", interrupted)
    with pytest.raises(KeyboardInterrupt):
        days.save(file)
    assert file.read_bytes() == before and list(file.parent.iterdir()) == [file]


def test_two_pullbacks_get_a_row_each_even_in_inference_mode(tiny, days):
    paths = [ms.Pullback(steps=1), ms.Pullback(steps=2), "jacobian"]
    with torch.inference_mode():
        result = ms.compare(tiny, days, "Today is", paths=paths, pairs=1, waypoints=3)
    assert list(result.table.index) == ["pullback", "pullback 2", "jacobian"]
