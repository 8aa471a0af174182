"""An exported vector in the real llama.cpp, which `make test-llama` installs and puts on PATH."""

import json
import subprocess
import tempfile
from pathlib import Path

import dials
import numpy as np
import pytest
import small
import torch
from einops import rearrange

import manifold_steer as ms
from manifold_steer.manifolds.export import write_control_vector

pytestmark = pytest.mark.llama

TOLERANCE = 0.02
DEPTH = 5
PROMPTS = ["Today is", "The talks began on Monday and continued on", "Rain is expected"]


def write_model(model, tokenizer, path):
    """A Hugging Face Llama as a GGUF file, in float32."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(256)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)

    pieces = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    writer.add_token_merges([" ".join(pair) for pair in pieces["merges"]])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:
            # Rotary pairs are half a head apart in transformers, and neighbours in llama.cpp.
            pattern = "(head half pair) width -> (head pair half) width"
            weight = rearrange(weight, pattern, half=2, pair=config.head_dim // 2)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Llama:
    """One small model, as transformers runs it and as llama.cpp does."""

    def __init__(self, folder):
        self.model = small.model("llama", num_hidden_layers=DEPTH)
        # A sharper output, so that a probability can be off by more than the tolerance.
        self.model.lm_head.weight.data *= 4
        self.wrapped = ms.wrap(self.model, small.tokenizer())
        self.file = folder / "model.gguf"
        write_model(self.model, small.tokenizer(), self.file)

    @torch.no_grad()
    def ours(self):
        """Next-token probabilities `[prompt, vocabulary]`."""
        logits = [self.model(torch.tensor([x])).logits[0, -1] for x in self.wrapped.tokens(PROMPTS)]
        return torch.stack(logits).softmax(-1)

    def theirs(self, *options):
        return torch.stack([self._logits(prompt, options) for prompt in PROMPTS]).softmax(-1)

    def _logits(self, prompt, options):
        with tempfile.TemporaryDirectory() as folder:
            command = ["llama-debug", "--model", self.file, "--prompt", prompt, "--threads", "1"]
            command += ["--save-logits", "--logits-output-dir", folder, *options]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            assert done.returncode == 0, done.stderr[-2000:]
            tokens = np.fromfile(Path(folder, "llamacpp-model-tokens.bin"), np.int32)
            assert [tokens.tolist()] == self.wrapped.tokens(prompt)
            return torch.tensor(np.fromfile(Path(folder, "llamacpp-model.bin"), np.float32))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return Llama(tmp_path_factory.mktemp("llama"))


def error(llama, dial, to, vector):
    with ms.steering(llama.wrapped, dial, to=to):
        ours = llama.ours()
    largest = float((llama.theirs("--control-vector", vector) - ours).abs().max())
    print(f"{vector.name}: layers {dial.layers}, level {to}, largest difference {largest:.2g}")
    return largest


def test_the_two_agree_on_the_unsteered_model(llama):
    assert (llama.theirs() - llama.ours()).abs().max() <= TOLERANCE


@pytest.mark.parametrize(("layers", "to"), [([2, 3], 3), ([1], 1), ([1, 2, 3, 4], 2.5)])
def test_an_exported_vector_gives_our_probabilities(llama, layers, to, tmp_path):
    dial = ms.fit(llama.wrapped, dials.levels(), layer=layers, fluency=3)
    assert error(llama, dial, to, dial.export(tmp_path / "exported.gguf", to=to)) <= TOLERANCE


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_shift_of_one_layer_would_fail(llama, shift, tmp_path):
    dial = ms.fit(llama.wrapped, dials.levels(), layer=[2, 3], fluency=3)
    shifted = {layer + shift: offset for layer, offset in dial.offsets(3).items()}
    vector = write_control_vector(tmp_path / "shifted.gguf", shifted, "llama")
    assert error(llama, dial, 3, vector) > TOLERANCE
