"""Turn a grating inside DINOv2, along the circle of orientations and along its chord."""

import numpy as np

import manifold_steer as ms


def grating(degrees: int, phase: float) -> np.ndarray:
    y, x = np.mgrid[:224, :224]
    across = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    return (127.5 + 127.5 * np.sin(2 * np.pi * across / 32 + phase)).astype(np.uint8)


angles = list(range(0, 180, 15))
groups = [[(grating(angle, phase), angle) for angle in angles] for phase in range(6)]
concept = ms.Concept.from_groups(groups, angles, "circle", 180, name="orientation")

model = "facebook/dinov2-small"
orientation = ms.fit(model, concept, layer=9)
paths = ["manifold", "linear", "unsteered"]
print(ms.compare(model, orientation, paths=paths, pairs=5, waypoints=9, prompts=3))
