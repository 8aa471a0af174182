"""Train a small encoder to fill in masked patches, and watch what that does to its factors."""

import torch
from torch import nn

import manifold_steer as ms

LENGTH, PATCH, WIDTH, STEPS = 128, 16, 32, 600


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(PATCH, WIDTH), nn.Linear(WIDTH, PATCH)
        self.places = nn.Parameter(0.3 * torch.randn(LENGTH // PATCH, WIDTH))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0.0, batch_first=True, norm_first=True)
            for _ in range(3)
        )

    def forward(self, series):
        h = self.embed(series.unflatten(1, (-1, PATCH))) + self.places  # [series, patch, width]
        for block in self.blocks:
            h = block(h)
        return self.head(h).flatten(1)


torch.manual_seed(0)
model = Encoder()
optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
# A second run finds its steps in the file. `about` keeps a changed run from doing the same.
tracker = ms.Tracker(
    "training.jsonl",
    ["linear_trend_slope", "gaussian_time_frac", "sine_frequency_hz"],
    length=LENGTH,
    steps=48,
    samples=512,
    about={"model": repr(model), "optimiser": optimiser.defaults},
)

for step, state in enumerate(ms.signals.Process(LENGTH).stream(64, k=2, batches=STEPS + 1)):
    series = state.render()
    hidden = (torch.rand(len(series), LENGTH // PATCH) < 0.25).repeat_interleave(PATCH, dim=1)
    loss = (model(series.masked_fill(hidden, 0)) - series)[hidden].square().mean()
    if step % 100 == 0:
        tracker.record(model, step)
        print(f"step {step}: loss {loss.item():.3f}")
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

last = tracker.table.query("layer == 2")
print(last.pivot(index="step", columns="factor", values="probe_r2").round(2))
print(f"Wrote {tracker.save('training.html')}")
