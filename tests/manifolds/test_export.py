import dials
import pytest
import torch

import manifold_steer as ms

gguf = pytest.importorskip("gguf")


@pytest.fixture(scope="module")
def dial(tiny):
    return ms.fit(tiny, dials.levels(), layer=[1, 2], fluency=3)


def test_the_files_vectors_do_what_steering_does(tiny, dial, tmp_path):
    file = gguf.GGUFReader(dial.export(tmp_path / "level.gguf", to=2.5, strength=2))
    vectors = {int(x.name.removeprefix("direction.")): torch.tensor(x.data) for x in file.tensors}
    assert file.fields["general.architecture"].contents() == "controlvector"
    assert {layer: x.dtype for layer, x in vectors.items()} == {1: torch.float32, 2: torch.float32}

    ids = torch.tensor(tiny.tokens("Today is"))
    with dials.adding(tiny.model.transformer.h, vectors):
        added = tiny.model(ids).logits
    with ms.steering(tiny, dial, to=2.5, strength=2):
        torch.testing.assert_close(tiny.model(ids).logits, added)
    assert not torch.allclose(tiny.model(ids).logits, added, atol=1e-2)


def test_an_earlier_export_is_replaced_and_a_model_is_not(dial, tmp_path):
    path = tmp_path / "level.gguf"
    first = dial.export(path, to=1).read_bytes()
    assert dial.export(path, to=3).read_bytes() != first

    writer = gguf.GGUFWriter(path, "llama")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    model = path.read_bytes()
    with pytest.raises(FileExistsError):
        dial.export(path, to=1)
    assert path.read_bytes() == model


def test_what_a_control_vector_cannot_hold_is_refused(tiny, days, dial, tmp_path):
    path = tmp_path / "level.gguf"
    with pytest.raises(ValueError, match="depends on the activation"):
        days.export(path, to="Friday")
    with pytest.raises(ValueError, match="cannot steer block 0"):
        ms.fit(tiny, dials.levels(), layer=[0, 1], fluency=3).export(path, to=1)
    with pytest.raises(ValueError, match="holds one level"):
        dial.export(path, to=[1, 2])
    with pytest.raises(ValueError, match="outside"):
        dial.export(path, to=9)
    with pytest.raises(ValueError, match=r"must end in \.gguf"):
        dial.export(tmp_path / "level.bin", to=1)
    assert not list(tmp_path.iterdir())
