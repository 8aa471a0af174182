"""`manifold-steer generate`, from a file of rated texts and from a saved manifold."""

import dials
import pandas as pd
import pytest
import small

import manifold_steer as ms
from manifold_steer.cli.commands import main


def test_it_fits_a_file_and_writes_what_the_library_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = small.saved(tmp_path / "model")
    pd.DataFrame(dials.levels(held_out=0).examples, columns=["text", "stars"]).to_csv(
        "reviews.csv", index=False
    )
    (tmp_path / "prompts.txt").write_text("\ufeffToday is\r\n\r\nSnow on\r\n", "utf-8")
    common = ["--prompts", "prompts.txt", "--tokens", "4", "--to", "1,2.5"]
    columns = ["--text", "text", "--value", "stars"]
    main(["generate", model, "reviews.csv", *columns, *common, "--save", "stars.safetensors"])
    first = capsys.readouterr().out
    main(["generate", model, "stars.safetensors", *common, "--out", "texts.csv"])
    assert capsys.readouterr().out.split("Wrote")[0] == first.split("Wrote")[0]

    dial = ms.load("stars.safetensors")
    expected = ms.generate(model, dial, ["Today is", "Snow on"], [1, 2.5], max_new_tokens=4)
    assert pd.read_csv("texts.csv").perplexity.tolist() == pytest.approx(list(expected.perplexity))


def test_it_tunes_a_saved_dial_before_it_writes(tmp_path):
    model = small.saved(tmp_path / "model")
    fitted = ms.fit(model, dials.levels(), layer=[0, 1]).save(tmp_path / "fitted.safetensors")
    saved = tmp_path / "tuned.safetensors"
    main(["generate", model, str(fitted), "--tune", "--tokens", "2", "--save", str(saved)])
    tuning = ms.load(saved).tuning
    assert tuning["error_after"] < tuning["error_before"]


@pytest.mark.slow
def test_it_tunes_a_next_word_concept_on_its_own_prompts(tmp_path):
    saved = tmp_path / "tuned.safetensors"
    main(["generate", "distilgpt2", "weekdays", "--tune", "--tokens", "2", "--save", str(saved)])
    tuning = ms.load(saved).tuning
    assert tuning["error_after"] < tuning["error_before"]


def test_a_misspelt_value_is_refused_before_any_model_loads(capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["generate", "no-such-model", "seasons", "--to", "wintr"])
    assert "Did you mean 'winter'" in str(stopped.value) + capsys.readouterr().err


@pytest.mark.slow
def test_compare_takes_a_saved_manifold_of_texts(tmp_path):
    model = small.saved(tmp_path / "model")
    saved = ms.fit(model, dials.levels()).save(tmp_path / "levels.safetensors")
    main(["compare", model, "--manifold", str(saved), "--out", str(tmp_path / "levels.csv")])
    assert "vector" in set(pd.read_csv(tmp_path / "levels.csv").path)
