"""`compare` for concepts of texts: its figures recomputed from its samples, and its page."""

import json

import dials
import pandas as pd
import pytest
import small
import torch
from browser import opened
from transformers import AutoModelForSequenceClassification, pipeline

import manifold_steer as ms

SHORT = {"max_new_tokens": 5}
PROMPTS = ["Today is", "Rain <b>is</b>", "Snow on", "The talks"]


def length(texts):
    return [len(text) for text in texts]


@pytest.fixture(scope="module")
def levels(tiny):
    return ms.fit(tiny, dials.levels(), layer=[0, 1], fluency=3)


@pytest.fixture(scope="module")
def result(tiny, levels):
    return ms.compare(tiny, levels, PROMPTS, judge=length, samples=2, generation=SHORT)


def test_the_gap_is_from_the_samples_mean_to_real_texts(levels, result):
    assert list(result.table.index) == ["manifold", "linear", "vector", "prompt", "unsteered"]
    real = pd.DataFrame(levels.held_out, columns=["text", "to"]).groupby("to").text
    real = real.agg(lambda texts: texts.str.len().mean())
    for path, samples in result.to_frame().groupby("path"):
        lengths = (samples.prompt + samples.text).str.len()
        achieved = lengths.mean() if path == "unsteered" else lengths.groupby(samples.to).mean()
        assert result.table.gap[path] == pytest.approx((achieved - real).abs().mean())
    assert result.table.perplexity["unsteered"] == 1


def test_the_manifolds_row_is_what_generate_writes(tiny, levels):
    options = {"paths": "manifold", "judge": length, "samples": 1, "generation": dials.GREEDY}
    compared = ms.compare(tiny, levels, PROMPTS, **options).to_frame().query("path == 'manifold'")
    generated = ms.generate(tiny, levels, PROMPTS, [1, 2, 3], **dials.GREEDY)
    columns = ["prompt", "to", "text"]
    assert sorted(compared[columns].values.tolist()) == sorted(generated[columns].values.tolist())


def test_a_judge_that_follows_the_level_need_not_name_it(tiny):
    texts = [f"Today is {number}" for number in range(300)]
    levels = [number % 10 for number in range(300)]
    dial = ms.fit(tiny, ms.Concept.from_texts(texts, levels, held_out=0.8), layer=1)
    noise = 3.5 * torch.randn(300, generator=torch.Generator().manual_seed(0))
    scores = dict(zip(texts, (torch.tensor(levels) + noise).tolist(), strict=True))

    def noisy(texts):
        return [scores.get(text, 0.0) for text in texts]

    options = {"paths": "manifold", "judge": noisy, "samples": 1, "generation": SHORT}
    task = ms.compare(tiny, dial, PROMPTS, **options).findings.loc["task"]
    real = pd.DataFrame([(scores[text], level) for text, level in dial.held_out])
    assert task.status == "holds" and task.figure < 0.28  # which accuracy alone would need
    assert f"at {real.corr()[0][1]:.2f}" in task.sentence


def test_a_judge_that_sees_nothing_gives_no_claim(tiny, levels):
    def blind(texts):
        return [0.5] * len(texts)

    result = ms.compare(tiny, levels, PROMPTS, paths="manifold", judge=blind, generation=SHORT)
    assert result.findings.status[["task", "steers"]].tolist() == ["fails", "fails"]
    assert result.verdict.startswith("The judge cannot tell") and not result.claims_geometry


def test_a_left_out_value_is_written_from_its_neighbours_and_tested(tiny):
    dial = ms.fit(tiny, dials.levels(), layer=1, leave_out=2)
    assert {value for _, value in dial.dial.examples} == {1, 3}
    assert torch.allclose(dial.offsets(2)[1], dial.offsets([1, 3])[1].mean(dim=0), atol=1e-5)
    result = ms.compare(tiny, dial, PROMPTS, judge=length, samples=1, generation=SHORT)
    assert result.findings.status["unseen"] != "untested"


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_pipeline_scores_the_probability_of_its_second_label(tiny, levels, side):
    tokenizer = small.small_tokenizer()
    tokenizer.padding_side = side
    classifier = AutoModelForSequenceClassification.from_config(small.config("gpt2")).eval()
    judge = pipeline("text-classification", classifier, tokenizer=tokenizer)
    for row in ms.generate(tiny, levels, "Today is", [1, 3], judge=judge, **SHORT).itertuples():
        ids = torch.tensor([tokenizer.encode(row.prompt + row.text)])
        assert row.judged == pytest.approx(
            classifier(ids).logits.softmax(-1)[0, 1].item(), abs=1e-4
        )


def test_two_dials_are_judged_on_the_same_texts(tiny, levels, tmp_path):
    def spaces(texts):
        return [text.count(" ") for text in texts]

    ring = ms.fit(tiny, dials.ring(), layer=1, fluency=3)
    both = ms.compare(tiny, [levels, ring], PROMPTS, judge=[length, spaces], generation=SHORT)
    samples = both.to_frame()
    lengths = (samples.prompt + samples.text).str.len()
    for column, index in [("own_effect", 0), ("other_effect", 1)]:
        means = lengths.groupby(samples.to.str[index]).mean()
        # The mean distance between two of three numbers is two thirds of their range.
        assert both.table[column]["levels"] == pytest.approx(2 / 3 * (means.max() - means.min()))
    assert "Turning ring moves levels" in both.save(tmp_path / "both.html").read_text("utf-8")


def test_the_figures_are_saved(result, tmp_path):
    saved = json.loads(result.save(tmp_path / "levels.json").read_text("utf-8"))
    assert len(saved["samples"]) == len(result.to_frame()) == (4 * 3 + 1) * 4 * 2
    table = pd.read_csv(result.save(tmp_path / "levels.csv"), index_col="path")
    assert table.gap.tolist() == pytest.approx(result.table.gap.tolist())


@pytest.mark.parametrize(
    ("options", "message"),
    [({"paths": ["shuffled"]}, "no path 'shuffled'"), ({"pairs": 3}, "pairs= is not for")],
)
def test_options_of_other_manifolds_are_refused(tiny, levels, options, message):
    with pytest.raises(ValueError, match=message):
        ms.compare(tiny, levels, judge=length, **options)


def test_a_value_with_no_real_text_is_named(tiny):
    dial = ms.fit(tiny, dials.levels(held_out=0))
    with pytest.raises(ValueError, match="the value 1 has none"):
        ms.compare(tiny, dial, judge=length)


@pytest.mark.slow
def test_the_slider_shows_each_values_own_samples_as_text(result, tmp_path):
    samples = result.to_frame().drop_duplicates(["path", "to", "prompt"])
    with opened(result.save(tmp_path / "levels.html")) as page:
        page.select_option("#samples select", "vector")
        page.fill("#samples input", "2")
        assert page.inner_text("#samples output") == "3"
        shown = page.locator("#samples ul:visible li b").all_text_contents()
        line = page.locator("#samples ul:visible li").first.text_content()
    assert shown == PROMPTS
    expected = samples.query("path == 'vector' and to == 3").text.iloc[0]
    written = line.removeprefix(PROMPTS[0]).rpartition("judged")[0]
    assert [x for x in written if x.isalnum()] == [x for x in expected if x.isalnum()]


@pytest.mark.slow
def test_a_sentiment_dial_moves_a_real_model(pretrained):
    model = pretrained("distilbert/distilgpt2")
    stars = ms.fit(model, ms.concepts.sentiment())
    prompts = ["The hotel was", "I thought the restaurant was"]
    texts = ms.generate(model, stars, prompts, [1, 3, 5], 10, judge="default", max_new_tokens=12)
    low, middle, high = texts.groupby("to").judged.mean()
    assert low < middle < high and high - low > 0.7


@pytest.mark.slow
def test_seven_in_ten_samples_are_judged_as_the_season_asked_for(pretrained):
    model = pretrained("gpt2")
    seasons = ms.tune(model, ms.fit(model, ms.concepts.seasons()), fluency=1.3)
    scores = ms.compare(model, seasons, paths="manifold", samples=12).table.loc["manifold"]
    assert scores["as_asked"] >= 0.7 and scores["perplexity"] <= 1.5
