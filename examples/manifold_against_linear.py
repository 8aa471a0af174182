"""The manifold passes each day on the way. The straight line jumps."""

import manifold_steer as ms

days = ms.fit("gpt2", ms.concepts.weekdays(), layer=10)
for path in ("manifold", "linear"):
    run = ms.steer("gpt2", days, ["The meeting was moved to"], "Monday", "Thursday", path)
    print(f"{path:>8}:", *dict.fromkeys(days.values[int(i)] for i in run.reached[0]))

result = ms.compare("gpt2", days, waypoints=13, prompts=5)
print(result)
result.save("weekdays.html")
