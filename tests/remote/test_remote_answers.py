"""A remote model gives the local one's answers, in few requests and few bytes."""

import pickle
import runpy
import sys
from pathlib import Path

import pytest
import small
import torch
from transformers import AutoModelForCausalLM

import manifold_steer as ms
from manifold_steer.cli.commands import main
from manifold_steer.manifolds import writes
from manifold_steer.manifolds.binding import bind

pytestmark = pytest.mark.remote

PROMPTS = ["Due in", "Sales rose in May and again in", "The harvest festival is held in"]


def close(ours, theirs, tolerance=1e-4):
    print(f"Largest difference: {(ours - theirs).abs().max():.1e}")
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)


def fitted_and_steered(model):
    """Values of several tokens, written before the last token and within the answer."""
    values = ["7", "10", "11", "100"]
    assert len(small.tokenizer().encode("100")) > 2
    examples = [(f"{start} {v} is", v) for v in values for start in ("It was", "The age of")]
    fitted = ms.fit(model, ms.Concept(examples, values), layer=1, rank=4)
    return ms.steer(model, fitted, PROMPTS, "7", "100", waypoints=5, position=-2)


def test_the_weights_are_neither_here_nor_in_the_sandbox_and_nothing_of_ours_is_there(remote):
    model = remote.model
    with model.trace("Due in", remote=True):
        from importlib.util import find_spec

        sandboxed = model.lm_head.weight.is_meta
        found = [sandboxed, find_spec("manifold_steer") is None, find_spec("einops") is None].save()
    assert found == [True, True, True]
    assert all(p.is_meta for p in model._module.parameters())


def test_months_match_hugging_face_in_one_request_each(remote, traffic, gpt2, months):
    fitted = ms.fit(remote, ms.concepts.months(), layer=10)
    assert traffic.requests == 1
    assert fitted.task.accuracy == months.task.accuracy

    traffic.returned = 0
    ours = ms.steer(remote, fitted, PROMPTS, "January", "June")
    assert (traffic.requests, ours.engine) == (2, "replay")
    assert traffic.returned < 4 * gpt2.config.vocab_size  # less than one row of logits
    close(ours.probs, ms.steer(gpt2, months, PROMPTS, "January", "June").probs)
    # The weights that it was fitted on are the same, so the local model accepts it.
    close(ours.probs, ms.steer(gpt2, fitted, PROMPTS, "January", "June").probs)


def test_a_shift_at_an_earlier_token_matches(remote, traffic, gpt2, months):
    options = {"write": "shift", "position": -2, "waypoints": 4}
    ours, theirs = (ms.steer(m, months, PROMPTS, None, "June", **options) for m in (remote, gpt2))
    assert (traffic.requests, ours.engine) == (2, "replay")
    close(ours.probs, theirs.probs)


def test_a_full_sized_compare_is_one_request_of_under_2_mb(remote, traffic, months):
    result = ms.compare(remote, months, paths=["manifold"], prompts=16, pairs=20, waypoints=50)
    assert len(result.inputs) == 16
    assert traffic.requests == 1
    assert traffic.returned < 2e6


def test_every_row_of_compare_matches(trusted, remote, traffic, gpt2, months):
    options = {"prompts": 4, "pairs": 2, "waypoints": 8, "write": "shift"}
    ours, theirs = (ms.compare(m, months, **options).table for m in (remote, gpt2))
    assert traffic.requests == 2
    for column in ours.select_dtypes("number"):
        # Side effects divide by the little mass outside the concept, which magnifies rounding.
        tolerance = 1e-2 if column.startswith("side_effects") else 1e-3
        close(*(torch.tensor(t[column].values).nan_to_num() for t in (ours, theirs)), tolerance)


def test_scan_matches(trusted, remote, traffic, gpt2):
    ours, theirs = (ms.scan(m, ms.concepts.weekdays(), layers=[1, 10]) for m in (remote, gpt2))
    assert traffic.requests == 1 + 2
    assert ours.layer == theirs.layer
    close(*(torch.tensor(s.table.iloc[:, :3].values) for s in (ours, theirs)), 1e-3)


def test_work_past_the_stated_size_is_split(trusted, remote, traffic, gpt2, months):
    narrow = ms.wrap(remote.model, remote=True, request_bytes=7000)
    ours, theirs = (ms.features(m, PROMPTS, 3)[3] for m in (narrow, gpt2))
    assert traffic.requests == 2  # 3 activations of 3,072 bytes
    close(ours, theirs, 1e-3)

    # The edits differ in length, and the shorter one has no part in the second request.
    places = [months.space.coordinates[None, :count] for count in (12, 1)]
    destinations = [writes.Destination(months.spline(x), x) for x in places]
    edits = [writes.intervention(months.parts(), "full", x) for x in destinations]
    ours, theirs = (bind(m, months).runner(PROMPTS).run(edits) for m in (narrow, gpt2))
    assert traffic.requests == 4
    for a, b in zip(ours, theirs, strict=True):
        close(a["behavior"], b["behavior"])


def test_bfloat16_stays_on_replay_and_matches(client, traffic, published):
    folder = published("llama")  # GPT-2 takes minutes in bfloat16 on a CPU that lacks the type
    model = client.TransformersModel(folder, task="text-generation", revision="main")  # see cpu.py
    assert model.dtype == torch.float32  # so the client cannot tell what the server holds
    half = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)

    ours, theirs = (fitted_and_steered(m) for m in (ms.wrap(model, remote=True), half))
    assert (traffic.requests, ours.engine) == (3, "replay")
    witness = ours.manifold.provenance.activation
    assert torch.equal(witness, witness.bfloat16().float())
    close(ours.probs.log(), theirs.probs.log(), 1e-3)


@pytest.mark.parametrize(
    ("name", "engine", "requests"),
    [("gemma2", "replay", 3), ("mpt", "hook", 3), ("bloom", "hook", 4)],
    ids=["windows and capped logits", "silently wrong under a 4-D mask", "raises under a 4-D mask"],
)
def test_other_architectures(traffic, published, name, engine, requests):
    folder = published(name)
    ours, theirs = (fitted_and_steered(m) for m in (ms.wrap(folder, remote=True), folder))
    assert (traffic.requests, ours.engine) == (requests, engine)
    close(ours.probs.log(), theirs.probs.log(), 1e-3)


def test_one_line_in_the_users_own_trace(remote, gpt2, months, tmp_path):
    model, loaded = remote.model, ms.load(months.save(tmp_path / "months.safetensors"))
    with model.trace(PROMPTS[2], remote=True):
        h = model.transformer.h[10].output
        h[:, -1] = loaded.write(h[:, -1], to="February", write="shift")
        probs = model.lm_head.output[0, -1].softmax(-1).save()
    with torch.no_grad(), ms.steering(gpt2, months, to="February", write="shift"):
        logits = gpt2(torch.tensor(remote.tokens(PROMPTS[2]))).logits
    close(probs, logits[0, -1].softmax(-1))
    assert b"unpack" not in pickle.dumps(months)


def test_the_example(client, traffic, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["remote_nnsight.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "remote_nnsight.py"))
    printed = capsys.readouterr().out
    assert "manifold: January, February, March, April, May, June" in printed
    assert "held in February" in printed
    assert traffic.requests == 4


def test_the_command(trusted, traffic, tmp_path):
    main(
        [
            "fit",
            "gpt2",
            "weekdays",
            "--remote",
            "--layer",
            "10",
            "--out",
            f"{tmp_path}/d.safetensors",
        ]
    )
    assert traffic.requests == 1
    assert len(ms.load(tmp_path / "d.safetensors").values) == 7
