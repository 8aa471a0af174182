"""A small model of each family of adapter, and the ways to put it on pretend devices."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import pytest
import small
import small_encoders
import torch
import transformers
from accelerate import dispatch_model
from torch import nn

import manifold_steer as ms

PROMPTS = ["Today is", "The talks began on Monday and continued on"]
PHASES = [0.5 * step for step in range(12)]
_PADDED = {"padding": True, "return_tensors": "pt"}


@dataclass(kw_only=True)
class Family:
    module: nn.Module  # holds the weights
    wrap: Callable[[], Any]  # gives the `model` of a call, once the weights are in place
    concept: Callable[[], ms.Concept]
    layer: int | str
    inputs: Sequence[Any]
    call: Callable[[torch.device], torch.Tensor]  # the user's own, given where its inputs belong
    blocks: str | None = None  # their path, if accelerate can spread the model over devices

    def to(self, device):
        self.module.to(device)

    def spread(self):
        """Put the blocks from the third on, and all that follows them, on the second GPU."""
        if self.blocks is None:
            self.to("cuda:1")
            return
        places, gpu = {}, 0
        for name, module in self.module.named_modules():
            gpu = 1 if name == f"{self.blocks}.2" else gpu
            is_block = name.rpartition(".")[0] == self.blocks
            is_other_leaf = not list(module.children()) and not name.startswith(self.blocks)
            if is_block or is_other_leaf:
                places[name] = gpu
        dispatch_model(self.module, places)


def language(architecture="llama", hold=lambda model: model):
    model = small.model(architecture)
    batch = small.tokenizer()(PROMPTS, padding=True, padding_side="left", return_tensors="pt")

    def generate(device):
        ids, mask = batch.input_ids.to(device), batch.attention_mask.to(device)
        return model.generate(ids, attention_mask=mask, max_new_tokens=3, do_sample=False)

    return Family(
        module=model,
        wrap=lambda: ms.wrap(hold(model), small.tokenizer()),
        concept=ms.concepts.weekdays,
        layer=1,
        inputs=PROMPTS,
        call=generate,
        blocks=small.ARCHITECTURES[architecture][2],
    )


def nnsight():
    pytest.importorskip("anyio._backends._asyncio")  # It cannot be imported after nnsight.
    return language("gpt2", hold=pytest.importorskip("nnsight").NNsight)


def transformer_lens():
    lens = pytest.importorskip("transformer_lens")
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"n_layers": 3, "d_model": 32, "d_head": 8, "n_ctx": 64}
        config = lens.HookedTransformerConfig(
            **sizes, act_fn="gelu", seed=0, device="cpu", tokenizer_name=small.saved(folder)
        )
        model = lens.HookedTransformer(config).eval()
    return Family(
        module=model,
        wrap=lambda: model,
        concept=ms.concepts.weekdays,
        layer=1,
        inputs=PROMPTS,
        call=lambda device: model(PROMPTS[1]),
    )


def bert():
    model = small_encoders.of_text("bert")
    batch = small_encoders.tokenizer()([f"{x} [MASK]." for x in PROMPTS], **_PADDED)
    return Family(
        module=model,
        wrap=lambda: ms.wrap(model, small_encoders.tokenizer()),
        concept=ms.concepts.weekdays,
        layer=1,
        inputs=PROMPTS,
        call=lambda device: model(**_sent(batch, device)).logits,
    )


def t5():
    model = small_encoders.of_text("t5", transformers.AutoModelForSeq2SeqLM)
    batch = small_encoders.tokenizer()(PROMPTS, **_PADDED)
    return Family(
        module=model,
        wrap=lambda: ms.wrap(model, small_encoders.tokenizer()),
        concept=ms.concepts.weekdays,
        layer=2,  # the decoder's first block
        inputs=PROMPTS,
        call=lambda device: model.generate(**_sent(batch, device), max_new_tokens=2),
    )


def media(kind):
    """An encoder of images or of speech."""
    tests = _from_adapter_tests("encoders", "test_media")
    folder = tempfile.TemporaryDirectory()  # it lasts as long as `wrap`, which reads the processor
    model, processor = getattr(tests, kind)(Path(folder.name))
    concept = tests.pictures if kind == "vision" else tests.tones
    example = concept().examples[2][0]
    if kind == "vision":
        batch = processor(images=example, return_tensors="pt")
    else:
        batch = tests.heard(processor, example)
    encoder = model.get_encoder() if kind == "whisper" else model
    return Family(
        module=model,
        wrap=lambda folder=folder: model,
        concept=concept,
        layer=0,
        inputs=[example],
        call=lambda device: encoder(**_sent(batch, device)).last_hidden_state,
    )


def forecaster(model, call):
    series = _phase().at([0.2, 3.3])
    return Family(
        module=model,
        wrap=lambda: ms.wrap(model, horizon=16),
        concept=_phase,
        layer=1,
        inputs=list(series),
        call=lambda device: call(series.to(device)),
    )


def chronos():
    package = pytest.importorskip("chronos")
    model = package.BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-tiny").model
    return forecaster(model, lambda series: model(context=series).quantile_preds)


def chronos3():
    model = _from_adapter_tests("forecasters", "test_chronos3").small()
    return forecaster(
        model, lambda series: model.decode(*model.encode(series, num_output_patches=2))[0]
    )


def timesfm3():
    model = _from_adapter_tests("forecasters", "test_timesfm3").small()
    return forecaster(model, lambda series: model.decode(series[:, None], horizon=16))


class Encoder(nn.Module):
    """It makes a tensor without naming a device when told to, as a model under a default does."""

    uses_default_device = False

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(1, 8)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(3))
        self.head = nn.Linear(8, 3)

    def forward(self, series):
        hidden = self.embed(series[..., None])
        device = None if self.uses_default_device else hidden.device
        hidden = hidden + torch.linspace(0, 1, 8, device=device)
        for block in self.blocks:
            hidden = block(hidden)
        return self.head(hidden.mean(dim=1))


def module():
    torch.manual_seed(0)
    model = Encoder().eval()
    waves = _waves(PHASES)
    return Family(
        module=model,
        wrap=lambda: ms.wrap(model, layers="blocks"),
        concept=lambda: ms.Concept(zip(waves, PHASES, strict=True)),
        layer=1,
        inputs=waves[3:5],
        call=lambda device: model(waves[3][None].to(device)),
        blocks="blocks",
    )


class Memory(nn.Module):
    """A recurrent model on `nn.GRU`, which is what cuDNN runs."""

    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(1, 8), nn.Linear(8, 1)
        self.gru = nn.GRU(8, 8, num_layers=2, dropout=0.5, batch_first=True)
        self.cell = nn.Identity()

    def update(self, latent, state):
        output, hidden = self.gru(latent[:, None], None if state is None else state[1])
        return self.cell((output[:, 0], hidden.transpose(0, 1)))

    def step(self, latent, state):
        return self.update(latent, state and (state[0], state[1].transpose(0, 1).contiguous()))


def recurrent():
    torch.manual_seed(0)
    model = Memory().eval()
    clips = [wave[:3, None] for wave in _waves(PHASES)]
    parts = {"encoder": model.encoder, "cell": model.cell, "decoder": model.decoder}
    return Family(
        module=model,
        wrap=lambda: ms.wrap(model, **parts, update=model.step, horizon=3),
        concept=lambda: ms.Concept(zip(clips, PHASES, strict=True)),
        layer="encoder",
        inputs=clips[3:5],
        call=lambda device: model.step(model.encoder(clips[3].to(device)), None)[0],
    )


def world():
    pytest.importorskip("gymnasium")
    model = ms.worlds.WorldModel(ms.worlds.empty_scene()).eval()
    frames, actions = ms.worlds.render([-0.3]), torch.tensor([2])
    return Family(
        module=model,
        wrap=lambda: model,
        concept=lambda: ms.worlds.position(30),
        layer="encoder",
        inputs=[(frames, actions)],
        call=lambda device: model(frames[None].to(device), actions[None].to(device))[0],
    )


def _from_adapter_tests(folder, name):
    """A module of the adapter's own tests, which knows how to build its small model."""
    sys.path.append(str(Path(__file__).parents[1] / "adapters" / folder))
    try:
        return import_module(name)
    finally:
        sys.path.pop()


def _sent(batch, device):
    return {name: tensor.to(device) for name, tensor in batch.items()}


def _phase():
    return ms.signals.factors.phase(steps=12, length=64)


def _waves(phases):
    return [torch.sin(torch.arange(6) + phase) for phase in phases]


FAMILIES = {
    "llama": language,
    "mamba": lambda: language("mamba"),
    "bloom": lambda: language("bloom"),
    "nnsight": nnsight,
    "transformer_lens": transformer_lens,
    "bert": bert,
    "t5": t5,
    "vision": lambda: media("vision"),
    "whisper": lambda: media("whisper"),
    "wav2vec2": lambda: media("wav2vec2"),
    "chronos": chronos,
    "chronos3": chronos3,
    "timesfm3": timesfm3,
    "module": module,
    "recurrent": recurrent,
    "world": world,
}
