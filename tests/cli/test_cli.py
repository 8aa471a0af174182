import json
import subprocess
import sys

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
    main(["compare", folder, "weekdays", "--pairs", "2", "--waypoints", "3"])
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
        (["--out", "sizes.yaml"], "must end in"),
        (["--waypoints", "100000"], "limit is 10,000"),
    ],
)
def test_an_error_is_one_message_and_writes_nothing(folder, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["compare", "--model", folder, *arguments])
    assert [file.name for file in tmp_path.iterdir()] == ["sizes.yaml"]


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from manifold_steer.cli.commands import main; main(['compare', '--help'])", "torch"),
        (
            "import manifold_steer as ms; ms.steering.__call__, ms.load, ms.concepts",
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
