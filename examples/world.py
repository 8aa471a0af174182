"""Move the car in a world model, then change only its velocity. The first run trains the model."""

import manifold_steer as ms

model = ms.worlds.mountain_car()

position = ms.fit(model, ms.worlds.position(), layer="encoder")
print(ms.compare(model, position, waypoints=20, prompts=4))

surface = ms.fit(model, ms.worlds.position_velocity(), layer="state")
clip, _ = surface.held_out[0]
run = ms.steer(model, surface, [clip], start=-0.02, end=0.02, axis="velocity", waypoints=9)
print("\nThe car's position in each rolled-out frame:")
for (_, velocity), frames in zip(run.coordinates, run.outputs[0], strict=True):
    print(f"velocity {velocity:+.3f}:", *(f"{x:+.3f}" for x in ms.worlds.car_position(frames)))
run.plot().write_html("velocity.html")
