from functools import partial

import pytest
import small
import torch
from torch import nn

import manifold_steer as ms
from manifold_steer_adapters.conformance import AnyModel, Subject


class Block(nn.Module):
    def __init__(self, container):
        super().__init__()
        self.mix, self.container = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), container

    def forward(self, h, gain):
        h = self.mix(h) * gain
        return self.container([h, gain + 0.1]) if self.container else h


class Encoder(nn.Module):
    def __init__(self, container=None):
        super().__init__()
        self.embed, self.head = nn.Linear(1, 8), nn.Linear(8, 3)
        self.stack = nn.ModuleDict({"blocks": nn.ModuleList(Block(container) for _ in range(3))})
        self.unused = nn.Sequential(nn.ReLU())

    def forward(self, series):
        h, gain = self.embed(series[..., None]), series.new_ones(len(series), 1, 1)
        for block in self.stack["blocks"]:
            output = block(h, gain)
            h, gain = (output, gain) if isinstance(output, torch.Tensor) else output
        return {"states": self.head(h)}


def waves(phases, length=6):
    return [torch.sin(torch.arange(length) + phase) for phase in phases]


PHASES = [0.5 * i for i in range(12)]


class TestEncoder(AnyModel):
    @pytest.fixture(scope="class", params=[None, tuple, list])
    @classmethod
    def subject(cls, request):
        torch.manual_seed(0)
        encoder = Encoder(request.param).eval()
        return Subject(
            model=ms.wrap(encoder, layers="stack.blocks", readout=lambda out: out["states"][:, -1]),
            root=encoder,
            sites=dict(enumerate(encoder.stack["blocks"])),
            concept=ms.Concept(
                zip(waves(PHASES), PHASES, strict=True), domain="circle", period=torch.pi * 2
            ),
            inputs=waves([0.2, 3.3]),
            call=lambda x: encoder(x[None])["states"][0, -1],
        )


def test_an_unknown_layout_says_how_to_name_the_blocks():
    with pytest.raises(ValueError, match=r"layers=.*'stack.blocks', 'unused'"):
        ms.wrap(Encoder())


def test_a_site_over_all_tokens_belongs_to_one_length_and_one_token_does_not():
    model = ms.wrap(Encoder(), layers="stack.blocks", readout=lambda out: out["states"][:, -1])
    concept, longer = (
        ms.Concept(zip(waves(PHASES), PHASES, strict=True)),
        waves([1]) + waves([2], length=9),
    )
    with pytest.raises(ValueError, match="one input length"):
        ms.steer(model, ms.fit(model, concept, "embed"), longer[1:], 0, 2)
    manifold = ms.fit(model, concept, 1, position=-1)
    together, alone = (ms.steer(model, manifold, x, 0, 2).outputs for x in (longer, longer[:1]))
    torch.testing.assert_close(together[:1], alone)


def test_a_language_model_with_a_readout_of_the_users_own(tiny, days):
    model = ms.wrap(
        tiny.model, small.tokenizer(), readout=lambda out: out.logits[:, -1].softmax(-1)
    )
    manifold = ms.fit(model, ms.concepts.weekdays(), 1, rank=8, position=-1)
    ours, usual = (ms.steer(*x, ["Today is"], 0, 2) for x in ((model, manifold), (tiny, days)))
    (friday,) = small.tokenizer().encode(" Friday")
    torch.testing.assert_close(ours.outputs[..., friday], usual.probs[..., 4], rtol=1e-3, atol=0)


class Masked(nn.Module):
    """It is called with keywords, and its tokens do not see what the mask leaves out."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(1, 8)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True) for _ in range(2)
        )

    def forward(self, *, values, attention_mask):
        h = self.embed(values[..., None])
        for block in self.blocks:
            h = block(h, src_key_padding_mask=attention_mask == 0)
        return (h * attention_mask[..., None]).sum(1)


@pytest.mark.parametrize("side", ["left", "right"])
def test_keyword_tensors_of_mixed_lengths_are_as_each_alone(side):
    def batch(rows):
        parts = {"values": rows, "attention_mask": [torch.ones(len(x)) for x in rows]}
        pad = partial(nn.utils.rnn.pad_sequence, batch_first=True, padding_side=side)
        return {name: pad(x) for name, x in parts.items()}

    torch.manual_seed(0)
    model, rows = Masked().eval(), waves([1]) + waves([2], length=9)
    concept = ms.Concept([(batch([x]), u) for x, u in zip(waves(PHASES), PHASES, strict=True)])
    manifold = ms.fit(model, concept, 0, position=-1)

    def hook(module, args, h):
        return torch.cat([h[:, :-1], manifold.write(h[:, -1:], to=2)], dim=1)

    with model.blocks[0].register_forward_hook(hook):
        expected = torch.cat([model(**batch([x])) for x in rows])
    torch.testing.assert_close(
        ms.steer(model, manifold, batch(rows), 0, 2).outputs[:, -1], expected
    )
    with ms.steering(model, manifold, to=2):
        torch.testing.assert_close(model(**batch(rows)), expected)
