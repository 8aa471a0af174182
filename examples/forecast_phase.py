"""Turn the phase of a forecast, and test the manifold against the other ways to write it."""

import math

import manifold_steer as ms

model = "amazon/chronos-bolt-tiny"
sweep = ms.signals.factors.phase(period=24)
phase = ms.fit(model, sweep, layer=2)

# The fit saw no trend.
series = sweep.at(0.5, pinned={"linear_trend_slope": 1.5})
for path in ("manifold", "linear"):
    run = ms.steer(model, phase, series, start=0.5, end=3.5, path=path, waypoints=7)
    print(f"{path:>9}:", *(f"{math.degrees(x):4.0f}°" for x in run.reached[0]))
print("commanded:", *(f"{math.degrees(x):4.0f}°" for x in run.coordinates), "\n")

result = ms.compare(model, phase)
print(result)
print(f"\nWrote {result.save('forecast_phase.html')}")
