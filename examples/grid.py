"""GPT-2 learns a 5×5 grid from a walk in its prompt. Move along one axis, and hold the other."""

import manifold_steer as ms

grid = ms.fit("gpt2", ms.concepts.grid(5, 5), layer=10)
print(grid)  # its mass on right answers is the probability on true neighbours

walks, last_nodes = zip(*grid.held_out[:2], strict=True)
run = ms.steer("gpt2", grid, walks, 0, 4, axis="column", coordinates=list(last_nodes), waypoints=5)
print("(row, column) of each walk's output:", run.reached.round().int().tolist(), sep="\n")

result = ms.compare("gpt2", grid, paths=["manifold", "linear", "geodesic", "shuffled"])
print(result)
result.save("grid.html")
