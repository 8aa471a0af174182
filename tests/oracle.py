"""The method again with none of our code: one prompt at a time, a plain hook, NumPy and SciPy."""

import calendar
from functools import cache

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from transformers import AutoTokenizer

import manifold_steer as ms

MONTHS = list(calendar.month_name)[1:]
TEMPLATES = ("The data for {} and", "Prices fell in {} but recovered in")
PROMPTS = (
    "Due in",
    "Sales rose in May and again in",
    "We had hoped to be done by March, but it took until",
)
RANK = 64


class Months:
    def __init__(self, model, layer):
        self.model, self.tokenizer = model, AutoTokenizer.from_pretrained(model.name_or_path)
        base = model.base_model
        self.block = (base.h if hasattr(base, "h") else base.layers)[layer]
        self.examples = [(t.format(MONTHS[i - 1]), MONTHS[i]) for t in TEMPLATES for i in range(12)]
        self.prompt_ids = [self.tokenizer.encode(prompt) for prompt in PROMPTS]
        seen = []
        for prompt, _ in self.examples:
            self.run(self.tokenizer.encode(prompt), lambda h: seen.append(h) or h)
        points = np.array(seen)
        self.mean = points.mean(0)
        self.basis = np.linalg.svd(points - self.mean, full_matrices=False)[2][: len(points) - 1].T
        centroids = (points.reshape(2, 12, -1).mean(0) - self.mean) @ self.basis
        self.spline = CubicSpline(
            range(13), np.vstack([centroids, centroids[:1]]), bc_type="periodic"
        )

    def concept(self, ids=False):
        examples = [(self.tokenizer.encode(x) if ids else x, value) for x, value in self.examples]
        return ms.Concept(examples, MONTHS, "circle")

    @torch.no_grad()
    def run(self, ids, change):
        def hook(module, args, output):
            h = output[0] if isinstance(output, tuple) else output
            h[0, -1] = torch.from_numpy(change(h[0, -1].double().numpy()))

        with self.block.register_forward_hook(hook):
            distribution = (
                self.model(torch.tensor([ids]), logits_to_keep=1).logits[0, -1].double().softmax(-1)
            )
        shares = []
        for month in MONTHS:
            spellings = [
                self.tokenizer.encode(s + m) for m in (month, month.lower()) for s in ("", " ")
            ]
            shares.append(sum(float(distribution[x[0]]) for x in spellings if len(x) == 1))
        return [*shares, 1 - sum(shares)]

    @cache  # noqa: B019
    def steer(self, start, end, waypoints, write="subspace", path="manifold"):
        points = self.spline(np.linspace(start, end, waypoints))
        if path == "linear":
            points = np.linspace(points[0], points[-1], waypoints)

        def change(x):
            if write == "full":
                return lambda h: x
            return lambda h: h + self.basis @ (self.basis.T @ (x - h))

        targets = self.mean + points @ self.basis.T
        return torch.tensor(
            [[self.run(ids, change(x)) for x in targets] for ids in self.prompt_ids]
        )


months = cache(Months)
