import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import small

import manifold_steer as ms
from manifold_steer.cli.commands import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return small.saved(tmp_path_factory.mktemp("model"))


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sizes.yaml").write_text(
        "values: [a, b, c, d]\ntemplates: ['{value} is', 'so {value}']"
    )


def test_fit_then_compare_a_concept_from_a_file(folder, tmp_path, capsys):
    main(["fit", "--model", folder, "--concept", "sizes.yaml", "--layer", "-2", "--device", "cpu"])
    assert ms.load("sizes.safetensors").layer == 1
    assert "--kind texts" in capsys.readouterr().err  # since a random model cannot do the task
    main(
        [
            "compare",
            folder,
            "--manifold",
            "sizes.safetensors",
            "--waypoints",
            "4",
            "--out",
            "new/r.json",
        ]
    )
    assert json.loads((tmp_path / "new/r.json").read_text())["verdict"] in capsys.readouterr().out


def test_compare_and_scan_write_their_pages(folder, tmp_path, capsys):
    main(["compare", folder, "weekdays", "--layer", "1", "--pairs", "2", "--waypoints", "3"])
    main(["scan", folder, "weekdays"])
    printed = capsys.readouterr().out
    assert "on_track" in printed and "steerability" in printed
    assert {page.name for page in tmp_path.glob("*.html")} == {
        "weekdays.html",
        "weekdays-scan.html",
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--concept", "moths"], "Unknown concept 'moths'"),
        (["--concept", "none.csv"], "no file none.csv"),
        (["--layer", "7"], "no layer 7. It has 0 to 2"),
        (["--manifold", "sizes.yaml"], "not a saved manifold"),
        (["--out", "result.yaml"], "must end in"),
        (["--out", "sizes.yaml/x.html", "--layer", "7"], "sizes.yaml is a file"),
        (["--value", "stars"], "--value is for a concept from a file"),
        (["--waypoints", "100000"], "limit is 10,000"),
    ],
)
def test_an_error_is_one_message_and_writes_nothing(folder, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["compare", "--model", folder, *arguments])
    assert [file.name for file in tmp_path.iterdir()] == ["sizes.yaml"]


def test_a_files_columns_can_be_named(folder, tmp_path):
    places = {"a": "0,0", "b": "0,1", "c": "2,0"}
    rows = [f"{word} {town},{town},{at}" for word in ("in", "to") for town, at in places.items()]
    (tmp_path / "towns.csv").write_text("\n".join(["line,town,north,east", *rows]))
    command = ["fit", folder, "towns.csv", "--layer", "1", "--text", "line"]
    with pytest.raises(SystemExit, match=r"with --value\. .* pass --kind texts"):
        main(command)
    with pytest.raises(SystemExit, match="Say so with --axes north,east"):
        main([*command, "--value", "town"])
    main([*command, "--value", "town", "--axes", "north,east", "--domain", "line,line"])
    assert ms.load("towns.safetensors").space.coordinate("c").tolist() == [2, 0]


def test_a_layer_can_be_repeated(folder):
    main(["fit", folder, "sizes.yaml", "--layer", "0", "--layer", "-1"])
    assert list(ms.load("sizes.safetensors").layer) == [0, 2]


@pytest.mark.parametrize(
    ("command", "suffix"),
    [
        ("fit --layer 1", "safetensors"),
        ("compare --layer 1 --pairs 1 --waypoints 2", "csv"),
        ("compare --layer 1 --pairs 1 --waypoints 2", "json"),
        ("scan", "csv"),
        ("scan", "html"),
    ],
)
def test_a_command_replaces_its_own_earlier_output(folder, command, suffix):
    out = Path(f"result.{suffix}")
    arguments = [*command.split(), folder, "sizes.yaml", "--out", str(out)]
    main(arguments)
    os.utime(out, (0, 0))
    main(arguments)
    assert out.stat().st_mtime > 0


def test_the_users_files_are_refused_as_output_before_the_work(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "c.csv").write_text("prompt,value\nx,a\ny,b")
    (tmp_path / "sweep.csv").write_text("date,load\n2024-01-01,1")
    files = [*tmp_path.iterdir(), *Path(folder).iterdir()]
    before = [file.read_bytes() for file in files]
    for arguments, message in [
        (["compare", "never/loaded", str(tmp_path / "c.csv"), "--out=~/c.csv"], "concept's own"),
        (["compare", "never/loaded", "--out", "c.csv"], "left as it is"),
        (["fit", "never/loaded", "--out", f"{folder}/model.safetensors"], "left as it is"),
        (["scan", "never/loaded", "--out", f"{folder}/config.json"], "left as it is"),
        (["sweep", "never/loaded"], "sweep.csv exists"),
    ]:
        with pytest.raises(SystemExit, match=message):
            main(arguments)
    assert [file.read_bytes() for file in files] == before


def test_a_truncated_model_is_one_line(folder):
    weights = Path(shutil.copytree(folder, "truncated")) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000])
    with pytest.raises(SystemExit, match=r"^manifold-steer: Cannot load the model 'truncated'.*$"):
        main(["fit", "truncated", "--layer", "1"])


@pytest.mark.slow
def test_no_progress_bar_goes_into_a_pipe(folder, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_PROGRESS_BARS", raising=False)
    code = f"from manifold_steer.cli.commands import main; main(['fit', {folder!r}, '--layer=1'])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert b"Wrote" in result.stdout and b"%|" not in result.stderr


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from manifold_steer.cli.commands import main; main(['compare', '--help'])", "torch"),
        (
            "import manifold_steer as ms; ms.steering.__call__, ms.steer, ms.load, ms.concepts",
            "transformers plotly pandas scipy sklearn",
        ),
    ],
)
def test_imports_stay_light(code, absent):
    listing = f"{code}; import sys; print('loaded', *sys.modules)"
    output = subprocess.run(
        [sys.executable, "-c", listing], capture_output=True, text=True, check=True
    ).stdout
    assert not set(output.split("loaded")[1].split()) & set(absent.split())
